from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from textenv import metrics
from textenv.data import load_pairs, read_lines
from textenv.data.corpus import references_by_source
from textenv.episodes import Episodes
from textenv.errors import InputError, RewardError
from textenv.rewards import Classifier, Content, DifficultyError, Fluency, Meaning, Sari, Style
from textenv.tasks.estimators import Readability, canonical, flesch_kincaid
from textenv.tasks.styles import Styles
from textenv.tokenization.subwords import SubwordVocabulary

BYTES = SubwordVocabulary.build(["a"])


def episodes(texts, sources, targets, vocabulary=BYTES):
    return Episodes.from_texts(vocabulary, texts).rewriting(sources, 200).with_targets(torch.tensor(targets).float())


@pytest.mark.parametrize(("system", "expected"), [(None, 20.73), ("dress-ls", 36.59), ("access", 40.13)])
def test_sari_reproduces_the_published_figures(public_data, system, expected):
    references = references_by_source(load_pairs("asset").test)
    outputs = read_lines(public_data / f"published/asset/{system}.txt") if system else list(references)
    assert metrics.sari(list(references), outputs, list(references.values())) == pytest.approx(expected, abs=0.005)


def test_sari_worked_by_hand():
    """Words: c is added rightly, and only a should be kept. Pairs: "a b" goes rightly, and the new ones miss."""
    parts = metrics.sari_parts(["a b"], ["a d b c"], [["a c"]])
    assert parts == pytest.approx((100 * (2 / 3) / 4, 100 * (2 / 3) / 4, 100 / 4))
    reward = Sari([("a b", "a c")]).score(episodes(["a d b c"], ["a b"], [0])).total
    assert reward.item() == pytest.approx(parts.score / 100)
    with pytest.raises(RewardError, match="no rewrite of 'x'"):
        Sari([("a b", "a c")]).score(episodes(["a"], ["x"], [0]))


def test_the_formula_gives_a_textbook_grade():
    """13 words and 24 syllables."""
    text = "The Australian platypus is seemingly a hybrid of a mammal and reptilian creature."
    assert flesch_kincaid(canonical(text)) == pytest.approx(11.3, abs=0.05)


@pytest.mark.parametrize(
    ("plain", "tokenised"),
    [
        ('He said, "I can\'t (yet)."', "He said , `` I ca n't -LRB- yet -RRB- . ''"),
        ("Zoë’s dogs' bowls cost $1,000.", "Zoë 's dogs ' bowls cost $ 1,000 ."),
        ("I cannot, it's well-known.", "I can not , it 's well - known ."),
    ],
)
def test_tokenised_and_plain_text_are_the_same_to_an_estimator(plain, tokenised):
    assert canonical(plain) == canonical(tokenised)


@pytest.mark.parametrize("seed", range(3))
def test_the_difficulty_reward_equals_the_papers_equation(seed, corpus):
    rng, estimator = np.random.default_rng(seed), Readability(1, 9)
    texts, targets = rng.choice(corpus.train, 8).tolist(), rng.uniform(1, 9, 8).tolist()
    rewards = DifficultyError(estimator, r_min=-2, r_max=3).score(episodes(texts, texts, targets)).total
    for reward, text, g in zip(rewards, texts, targets, strict=True):
        e, e_min, e_max = (g - estimator.levels([text]).item()) ** 2, 0, 64
        assert reward.item() == pytest.approx((3 - -2) / (e_min - e_max) * (e - e_max) + -2, abs=1e-4)


def test_the_difficulty_reward_needs_a_level():
    plain = Episodes.from_texts(BYTES, ["Go."])
    assert DifficultyError(target=0).score(plain).total.item() == 1
    with pytest.raises(RewardError, match="no target"):
        DifficultyError().score(plain)
    with pytest.raises(InputError, match="targets are styles"):
        DifficultyError(goal=Styles(["a", "b"]))


def test_content_is_the_f1_of_words_and_pairs():
    rewards = Content().score(episodes(["A b c", "a b x", "y", ""], ["a b c"] * 4, [0] * 4)).total
    assert rewards.tolist() == pytest.approx([1, 0.6, 0, 0])


def test_meaning_and_fluency_are_measured_against_the_source(models):
    batch = episodes(["a cook", "the poet reads", ""], ["a cook"] * 3, [0] * 3)
    meaning, fluency = Meaning(models["gpt2"]).score(batch).total, Fluency(models["gpt2"]).score(batch).total
    assert meaning[0] == pytest.approx(1, abs=1e-5)
    assert meaning[1] < 0.99
    assert fluency[0] == pytest.approx(0, abs=1e-5)
    assert fluency[2] < 0


def test_a_classifier_gives_its_pipelines_probability(models):
    texts, classify = ["a cook", "two happy poets read"], transformers.pipeline("text-classification", models["bert"])
    scores = [{row["label"]: row["score"] for row in classify(text, top_k=None)} for text in texts]
    batch = episodes(texts, texts, [0, 1])
    fixed = Classifier(models["bert"], "positive").score(batch).total
    by_target = Classifier(models["bert"], goal=Styles(["positive", "negative"])).score(batch).total
    assert fixed.tolist() == pytest.approx([score["POSITIVE"] for score in scores], abs=1e-5)
    assert by_target.tolist() == pytest.approx([scores[0]["POSITIVE"], scores[1]["NEGATIVE"]], abs=1e-5)
    with pytest.raises(InputError, match="no label 'glad'"):
        Classifier(models["bert"], "glad")


def test_both_style_judges_know_the_styles(transferrer, styles):
    texts = [styles[name][7] for name in sorted(styles)]
    batch = episodes(texts, texts, [0, 1, 2], transferrer.vocabulary)
    for style in (Style(transferrer), Style(examples=styles)):
        assert style.score(batch).total.min() > 0.8
        assert style.score(replace(batch, targets=batch.targets.roll(1))).total.max() < 0.1
