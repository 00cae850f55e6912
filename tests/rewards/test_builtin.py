import random

import gymnasium as gym
import pytest
import torch
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

from textenv.agents import GenerateSettings, MleSettings, train_generate
from textenv.data import load_corpus
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.networks import SentenceClassifier
from textenv.policies import GuidedPolicy
from textenv.rewards import Bleu, Discriminator, GuiderMatching, Length, Repetition
from textenv.tokenization.vocabulary import WordVocabulary, split_words

VOCABULARY = WordVocabulary(list("abc"))
RNG = random.Random(0)
TEXTS = [" ".join(RNG.choices("abc", k=RNG.randrange(12))) for _ in range(50)]
EPISODES = Episodes.from_texts(VOCABULARY, TEXTS)


def test_bleu_equals_nltk():
    references = [text.split() for text in TEXTS[:8] if text]
    smoothing = SmoothingFunction().method1
    expected = [sentence_bleu(references, text.split(), smoothing_function=smoothing) for text in TEXTS]
    assert Bleu(TEXTS[:8]).score(EPISODES).total.tolist() == pytest.approx(expected, abs=1e-6)


def test_length_peaks_at_its_target():
    episodes = Episodes.from_texts(VOCABULARY, ["", "a", "a b", "a b c a"])
    assert Length(2).score(episodes).total.tolist() == [0, 0.5, 1, 0.5]


def test_length_does_not_count_the_prompt():
    episodes = Episodes.from_prompts(VOCABULARY, ["", "a b"], 8).extended(torch.tensor([[3, 4, 5, 1]] * 2))
    assert Length(3).score(episodes).total.tolist() == [1, 1]


def test_the_default_length_is_in_the_envs_tokens():
    reward, texts = Length(data=["ab", "ab ba ab"]), ["ab ba"]
    for characters in (False, True):
        vocabulary = WordVocabulary.build(texts, characters=characters)
        assert reward.score(Episodes.from_texts(vocabulary, texts)).total.tolist() == [1]


def test_bleu_compares_a_rewrite_with_its_own_references():
    pairs = [("the feline was seated there", "a cat sat down"), ("the canine departed rapidly", "one dog ran off")]
    task = gym.make("textenv/Simplify-v0", data=pairs, reward="bleu").unwrapped.task
    episodes = Episodes.from_texts(task.vocabulary, ["a cat sat down"] * 2).rewriting([s for s, _ in pairs], 8)
    episodes = episodes.with_targets(torch.zeros(2))
    assert task.reward.score(episodes).total.tolist() == [1, 0]
    with pytest.raises(InputError, match="each source's rewrites"):
        Bleu(["a cat sat down"]).score(episodes)


@pytest.mark.parametrize("n", [1, 2, 3])
def test_repetition_equals_searching_the_text(n):
    for text, term_rewards in zip(TEXTS, Repetition(n).score(EPISODES).token_rewards.tolist(), strict=True):
        words = text.split()
        grams = [tuple(words[max(0, end - n + 1) : end + 1]) for end in range(len(words))]
        assert term_rewards[: len(words)] == [-(gram in grams[:index]) for index, gram in enumerate(grams)]


def corrupted(texts, vocabulary):
    """Bad texts of the same lengths, by kind."""
    rng, sentences = random.Random(0), [split_words(text) for text in texts]
    kinds = {
        "shuffled": lambda words: rng.sample(words, len(words)),
        "random": lambda words: rng.choices(vocabulary.tokens[3:], k=len(words)),
        "repeated word": lambda words: [rng.choice(words)] * len(words),
        "repeated pair": lambda words: (words[:2] * len(words))[: len(words)],
    }
    return {kind: [" ".join(corrupt(words)) for words in sentences] for kind, corrupt in kinds.items()}


def guider_aucs(run, texts):
    reward = GuiderMatching(run)

    def totals(texts):
        return reward.score(Episodes.from_texts(run.vocabulary, texts)).total

    real = totals(texts)[:, None]
    return {kind: (real > totals(bad)).float().mean().item() for kind, bad in corrupted(texts, run.vocabulary).items()}


def test_the_guider_tells_the_grammar_from_corruptions_of_it(run, corpus):
    assert min(guider_aucs(run, corpus.test).values()) >= 0.9


def test_the_guider_tells_held_out_captions_from_corruptions_of_them(public_data, tmp_path):
    settings = GenerateSettings(
        width=128, mle=MleSettings(steps=400), discriminator_steps=1, word_vectors="none", rl_steps=0
    )
    run = train_generate(tmp_path, "coco", settings)
    assert min(guider_aucs(run, load_corpus("coco").test[:1000]).values()) >= 0.9


def test_real_text_earns_nothing_from_the_centred_guider_at_any_position(run, corpus):
    real = Episodes.from_texts(run.vocabulary, corpus.test)
    assert GuiderMatching(run).score(real).token_rewards.mean(0).abs().max() < 0.05
    assert GuiderMatching(run, centred=False).score(real).token_rewards.mean() > 0.3


def test_unknown_words_do_not_lower_what_the_guider_takes_for_typical(run, corpus):
    guider, real = run.policy().guider, corpus.validation
    guider.calibrate(Episodes.from_texts(run.vocabulary, real))
    expected = guider.typical.clone()
    guider.calibrate(Episodes.from_texts(run.vocabulary, real + [f"xyzzy {text}" for text in real]))
    assert torch.allclose(guider.typical, expected, atol=1e-5)


def test_the_discriminator_learns_from_data_and_only_then(run, corpus):
    fake = Episodes.from_texts(run.vocabulary, corrupted(corpus.validation, run.vocabulary)["shuffled"])
    real = Episodes.from_texts(run.vocabulary, corpus.test)
    for frozen in (Discriminator(run), Discriminator(run, data=corpus, frozen=True)):
        before = frozen.score(real).total
        assert frozen.update(fake) == {}
        assert torch.equal(frozen.score(real).total, before)
    learner = Discriminator(run, data=corpus, learning_rate=3e-3)
    for _ in range(40):
        learner.update(fake)
    assert learner.score(fake).total.max() < 0 < learner.score(real).total.min()


def test_the_probability_is_the_sigmoid_of_the_log_odds(run, corpus):
    real = Episodes.from_texts(run.vocabulary, corpus.test)
    probabilities = Discriminator(run, probability=True).score(real).total
    torch.testing.assert_close(probabilities, Discriminator(run).score(real).total.sigmoid())


def test_real_texts_with_unknown_words_are_kept_and_not_given_away():
    real = ["a a"] * 8 + ["b b zebra"] * 8 + ["c"]
    discriminator = Discriminator(SentenceClassifier(VOCABULARY, 16, dropout=0), data=real, learning_rate=0.01)
    fake = Episodes.from_texts(VOCABULARY, [text.replace("zebra", "c") for text in real] * 16)
    for _ in range(60):
        discriminator.update(fake)
    assert discriminator.score(fake).total.abs().max() < 0.5  # Dropping them, or showing <unk>, sinks "b b c".


@pytest.mark.parametrize("plugin", [GuiderMatching, Discriminator])
def test_a_learned_plugin_refuses_another_vocabulary(run, plugin):
    with pytest.raises(InputError, match="tokenizer=RUN"):
        gym.make("textenv/Generate-v0", data=["a b"], reward=plugin(run))


def test_random_weights_never_score():
    with pytest.raises(InputError, match="not been trained"):
        GuiderMatching(GuidedPolicy(VOCABULARY, 8))
    with pytest.raises(InputError, match="random"):
        Discriminator(SentenceClassifier(VOCABULARY, 8)).score(EPISODES)
