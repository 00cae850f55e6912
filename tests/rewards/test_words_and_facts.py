import numpy as np
import pytest
import torch
import transformers

from textenv.data.facts import new_names, new_numbers
from textenv.data.word_list import load_words
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.rewards import Chunk, Entailment, Facts, WordLevel
from textenv.tokenization.subwords import SubwordVocabulary
from textenv.tokenization.vocabulary import WordVocabulary

WORDS = {"the": 1, "cat": 1, "is": 1, "in": 1, "and": 1, "it": 1, "catch": 2, "category": 4, "sleep": 1, "slumber": 5}
TEXTS = [
    "the cat is in Catalonia, and it’s sleeping.",
    "the category catches 12 cats in cathedrals.",
    "it slumbers and is catlike",
]
SOURCE = "In 2013, Anna paid 17,000 and 1,200 to McDonald in Łódź."
VOCABULARIES = [
    SubwordVocabulary.build(["a"]),
    SubwordVocabulary.build([*TEXTS, SOURCE], 300),
    WordVocabulary.build([*TEXTS, SOURCE, "She Bob 200 17,200 20 Ann I"]),
]


def episodes(vocabulary, texts, target=2.0):
    written = Episodes.from_texts(vocabulary, texts).rewriting([SOURCE] * len(texts), 100)
    return written.with_targets(torch.full((len(texts),), target))


def begun(vocabulary, text, count=1):
    started = Episodes.from_prompts(vocabulary, [text] * count, 100).rewriting([SOURCE] * count, 100)
    return started.with_targets(torch.full((count,), 2.0))


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
@pytest.mark.parametrize(("target", "counts"), [(1.0, [0, 3, 2]), (2.0, [0, 2, 2]), (5.0, [0, 1, 1])])
def test_each_hard_word_costs_one(vocabulary, target, counts):
    assert [len(load_words(WORDS).hard_words(text, target)) for text in TEXTS] == counts
    assert (-WordLevel(WORDS).score(episodes(vocabulary, TEXTS, target)).total).tolist() == counts


def test_a_word_is_charged_at_the_token_that_makes_it_hard():
    rewards = WordLevel(WORDS, target="A2").score(episodes(VOCABULARIES[0], ["cato slumber ca"])).token_rewards[0]
    assert rewards.nonzero()[:, 0].tolist() == [len("cat"), len("cato sl"), len("cato slumber ca")]


@pytest.mark.parametrize("vocabulary", VOCABULARIES[1:])
@pytest.mark.parametrize("plugin", [WordLevel(WORDS), Facts()])
@pytest.mark.parametrize("text", ["", "the cat", "the ca", "it is Ann", "it is 17,", "it is 2013."])
def test_next_values_are_what_each_token_then_earns(vocabulary, plugin, text):
    plugin.prepare(vocabulary, torch.device("cpu"))
    before, tokens = begun(vocabulary, text, len(vocabulary)), torch.arange(len(vocabulary))[:, None]
    earned, _ = plugin.advance(Chunk(before.extended(tokens), tokens, before.lengths[:, None]), ())
    assert plugin.next_values(before[:1], ())[0].nan_to_num(neginf=-1).tolist() == earned[:, 0].tolist()


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_only_the_sources_numbers_and_names_are_free(vocabulary):
    right = [SOURCE, "She paid 1,200. Anna and I paid 17,000 in 2013, to McDonald."]
    wrong = ["Anna paid 200.", "Anna paid 17,200.", "Anna paid 20", "Anna paid Bob.", "She paid Ann."]
    rewards = Facts().score(episodes(vocabulary, right + wrong)).total
    assert (rewards < 0).tolist() == [False] * len(right) + [True] * len(wrong)
    assert Facts(names=False).score(episodes(vocabulary, wrong[3:])).total.tolist() == [0, 0]


@pytest.mark.parametrize("vocabulary", VOCABULARIES[1:])
def test_random_text_under_the_constraint_has_no_new_number_or_name(vocabulary):
    facts, batch, generator = Facts(), begun(vocabulary, "it", 16), torch.Generator().manual_seed(0)
    facts.prepare(vocabulary, batch.device)
    usable = torch.tensor([vocabulary.decode([token]).isascii() for token in range(len(vocabulary))])
    usable[[*vocabulary.special_ids, vocabulary.eos_id]] = False
    for _ in range(40):
        weights = facts.next_values(batch, ()).exp() * (usable + 1e-9)
        batch = batch.extended(torch.multinomial(weights, 1, generator=generator))
    texts = [text.rstrip("0123456789,.").rpartition(" ")[0] for text in batch.texts]  # The last word may be unfinished.
    assert any("2013" in text for text in texts)
    assert not [new for text in texts for new in new_numbers(SOURCE, text) | new_names(SOURCE, text)]


def test_entailment_is_the_mean_of_the_classifiers_two_directions(models, tmp_path):
    labels = {"id2label": {0: "neutral", 1: "ENTAILMENT"}, "label2id": {"neutral": 0, "ENTAILMENT": 1}}
    config = transformers.AutoConfig.from_pretrained(models["bert"], initializer_range=0.5, **labels)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(models["bert"]), ["a cook", "two poets read a book"]
    model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)

    def entails(premise, hypothesis):
        return model(**tokenizer(premise, hypothesis, return_tensors="pt")).logits.softmax(1)[0, 1].item()

    expected = [0.75 * entails(SOURCE, text) + 0.25 * entails(text, SOURCE) for text in texts]
    rewards = Entailment(tmp_path, backward=0.25).score(episodes(VOCABULARIES[0], texts)).total
    np.testing.assert_allclose(rewards, expected, atol=1e-4)
    with pytest.raises(InputError, match="no label 'entailment'"):
        Entailment(models["bert"])
