"""Text that is not in the Latin alphabet, or has no spaces."""

import gymnasium as gym
import pytest
from tokenizers import Tokenizer, models

from textenv.data import Example
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.metrics import bleu, copy_shares, sari_parts, tokenize
from textenv.tasks.estimators import Readability
from textenv.tokenization.subwords import SubwordVocabulary
from textenv.tokenization.vocabulary import WordVocabulary

CHINESE = ["今天的天气很好。", "我们去公园散步吧。"]


def test_chinese_is_measured_by_character():
    words = tokenize(CHINESE)
    assert list(map(len, words)) == [8, 9]
    assert bleu(words, words) == 1
    assert copy_shares(["今天的天气很差。"], CHINESE) == (0, 1)
    assert sari_parts(["今天的天气非常好。"], CHINESE[:1], [CHINESE[:1]]).score == 100


def test_the_default_reward_pays_for_chinese():
    vocabulary = WordVocabulary.build(CHINESE, characters=True)
    reward = gym.make("textenv/Generate-v0", data=CHINESE, tokenizer=vocabulary).unwrapped.task.reward
    assert reward.score(Episodes.from_texts(vocabulary, CHINESE)).total.tolist() == [1, 1]


def test_a_vocabulary_of_whole_phrases_points_to_characters(caplog):
    WordVocabulary.build(CHINESE)
    assert "--characters" in caplog.text


def test_the_formula_is_not_fitted_to_another_script():
    with pytest.raises(InputError, match="for English"):
        Readability.fitted([Example("Я дома.", level=1), Example("Сегодня очень хорошая погода.", level=2)])


@pytest.mark.parametrize(
    "model",
    [
        models.Unigram([(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", *"ukasz")], unk_id=2),
        models.BPE({piece: i for i, piece in enumerate(("<pad>", "</s>", "<unk>", *"ukasz"))}, [], unk_token="<unk>"),
    ],
)
def test_characters_that_a_tokenizer_lacks_are_named(model):
    vocabulary = SubwordVocabulary(Tokenizer(model).to_str(), eos_id=1, pad_id=0)
    vocabulary.warn_of_unknown(["ukasz"])
    with pytest.warns(UserWarning, match="lacks 'Ł'"):
        vocabulary.warn_of_unknown(["Łukasz"])
