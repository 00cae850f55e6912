import gymnasium as gym
import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from textenv.episodes import Episodes
from textenv.errors import RewardError
from textenv.rewards import Bleu, Chrf, ExactMatch, Rouge
from textenv.tokenization.subwords import SubwordVocabulary

BYTES = SubwordVocabulary.build(["a"])
TEXT, REFERENCES = "The cat's on a red mat.", ["A dog barks.", "the cat sat on a red mat"]


def totals(reward, texts, **columns):
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    scores = reward.score(Episodes.from_texts(BYTES, texts).with_examples(rows))
    return [total if scored else None for total, scored in zip(scores.total.tolist(), scores.scored, strict=True)]


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        (Rouge(), RougeScorer(["rougeL"]).score_multi(REFERENCES, TEXT)["rougeL"].fmeasure),
        (Chrf(), sacrebleu.sentence_chrf(TEXT, REFERENCES).score / 100),
        (Bleu(), sacrebleu.sentence_bleu(TEXT, REFERENCES, lowercase=True).score / 100),
        (ExactMatch(), 0),
    ],
)
def test_each_row_is_scored_against_its_own_references_in_any_script(reward, expected):
    scores = totals(
        reward, [TEXT, "这只猫在垫子上", "Кот спит", TEXT], reference=[REFERENCES, "这只猫在垫子上", "Кот спит", None]
    )
    assert scores == pytest.approx([expected, 1, 1, None])


def test_exact_match_takes_the_last_match_of_a_pattern():
    texts = ["12 + 26 = 38.", "38, or 39", "none", " Paris "]
    assert totals(ExactMatch(pattern=r"\d+"), texts, answer=[38.0, "38", "38", "paris"]) == [1, 0, 0, 0]
    assert totals(ExactMatch(), texts[3:], answer=["paris"]) == [1]


def test_a_column_that_would_be_a_guess_is_refused():
    with pytest.raises(RewardError, match=r"column=.*answer, solution"):
        totals(Chrf(), ["a"], answer=["a"], solution=["b"])
    assert totals(Chrf("solution"), ["a"], answer=["a"], solution=["b"]) == [0]


@pytest.mark.filterwarnings("ignore:The vocabulary lacks")
@pytest.mark.parametrize("name", ["sari", "bleu(n=2)"])
def test_sources_that_read_alike_keep_their_own_references(name):
    data = {"train": [("a b c", "a b"), ("b a", "b")], "validation": [("x c", "c c"), ("y c", "a a")]}
    env, earned = gym.make("textenv/Simplify-v0", data=data, reward=name, max_length=5), []
    for source in ("x c", "y c"):
        env.reset(options={"source": source, "target": 1})
        earned.append([env.step(token) for token in [*env.unwrapped.vocabulary.encode("c c"), 1]][-1][1])
    assert earned[0] > earned[1]
