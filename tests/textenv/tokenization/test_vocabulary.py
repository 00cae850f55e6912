import random

import numpy as np
import pytest

from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.tokenization.vocabulary import WordVocabulary, split_words


@pytest.mark.parametrize(
    "texts",
    [
        ["A dog, asleep (on a mat).", "It's 3.5 km; that is 1,600 steps!"],
        ['He said "go home" and left.', 'She said "no" twice.'],
        ["We ' ve seen it , twice .", '" Yes ," he says .'],
        ["¿Dónde está el café?", "नमस्ते दुनिया", "你好 世界"],
        ["a literal <eos> and <pad> and <unk> and [bold] <3>"],
    ],
)
def test_text_survives_the_round_trip(texts):
    vocabulary = WordVocabulary.build(texts)
    for text in texts:
        ids = vocabulary.encode(text)
        assert vocabulary.decode(ids) == text
        assert not set(ids) & {*vocabulary.special_ids, vocabulary.eos_id}


def test_splitting_loses_nothing_but_white_space():
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices("ab1 \t.,'\"(é-<", k=rng.randrange(15)))
        assert "".join(split_words(text)) == "".join(text.split())


def test_spacing_of_punctuation_does_not_change_the_ids():
    vocabulary = WordVocabulary.build(["a dog, a cat."])
    assert vocabulary.encode("a dog , a cat .") == vocabulary.encode("a dog, a cat.")


def test_the_commonest_words_are_kept_whatever_the_order_of_lines():
    texts = ["b a a", "c b a", "d"]
    vocabulary = WordVocabulary.build(texts, max_words=2)
    assert vocabulary == WordVocabulary.build(texts[::-1], max_words=2)
    assert vocabulary.decode(vocabulary.encode("a b c")) == "a b <unk>"


def test_decoding_skips_padding_and_stops_at_the_end_token():
    assert WordVocabulary(["a", "b"]).decode([3, 0, 4, 1, 3]) == "a b"


def test_episodes_leave_out_texts_that_do_not_fit_and_refuse_such_prompts():
    vocabulary = WordVocabulary(["a"])
    episodes = Episodes.from_texts(vocabulary, ["a", "a a a", "a a"], max_length=3)
    assert episodes.ids.tolist() == [[3, 1, 0], [3, 3, 1]]
    assert episodes.text_lengths.tolist() == [1, 2]
    with pytest.raises(InputError, match="max_length=3"):
        Episodes.from_prompts(vocabulary, ["a a a"], 3)


@pytest.mark.parametrize("characters", [False, True])
def test_a_batch_decodes_as_each_row_does(characters):
    vocabulary = WordVocabulary.build(['He said, "no" (twice).', "a , b"] * 2, characters=characters)
    ids = np.random.default_rng(0).integers(2, len(vocabulary), (200, 5))
    ids[::2, 3:] = vocabulary.eos_id, vocabulary.pad_id
    assert vocabulary.decode_all(ids) == [vocabulary.decode(row) for row in ids.tolist()]
