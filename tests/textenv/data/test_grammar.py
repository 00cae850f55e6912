import random
from dataclasses import replace

import pytest

from textenv.data import load_corpus
from textenv.data.grammar import TEMPLATES, captions, is_valid, random_scene, render
from textenv.tokenization.vocabulary import WordVocabulary, split_words


def test_the_corpus_is_seeded_valid_and_about_a_thousand_words():
    assert captions(5, seed=1) == captions(5, seed=1) != captions(5, seed=2)
    train = load_corpus("grammar").train
    assert all(map(is_valid, train))
    assert 900 < len(WordVocabulary.build(train)) < 1100


def test_a_scene_keeps_its_content_at_every_level_and_in_both_sentiments():
    rng = random.Random(0)
    for _ in range(100):
        scene = random_scene(rng)
        forms = [replace(scene, setting=replace(scene.setting, sentiment=mood)) for mood in ("positive", "negative")]
        texts = [render(form, level) for form in forms for level in TEMPLATES]
        assert len(set(texts)) == 6
        assert all(map(is_valid, texts))
        person, thing = (split_words(texts[0])[index] for index in (2, 5))
        assert all({person, thing, scene.setting.place} <= set(split_words(text)) for text in texts)


VALID = "in the kitchen, an astute waitress gently washes her old pot while she smiles beside the stove."


@pytest.mark.parametrize(
    ("word", "other", "valid"),
    [
        ("pot", "pan", True),
        ("stove.", "stove .", True),
        ("washes", "wash", False),
        ("her", "his", False),
        ("she", "they", False),
        ("an", "a", False),
        ("astute", "serene", False),
        ("smiles", "frowns", False),
        ("pot", "tulip", False),
        ("kitchen,", "garden,", False),
        ("stove.", "stove", False),
    ],
)
def test_each_kind_of_agreement_is_checked(word, other, valid):
    assert is_valid(VALID)
    assert is_valid(" ".join(other if each == word else each for each in VALID.split())) == valid


def test_empty_text_is_not_valid():
    assert not is_valid("")
