"""A reward for n-grams that real text has."""

import torch
from torch import Tensor

from textenv.data import Data, load_texts
from textenv.episodes import Episodes
from textenv.metrics import References
from textenv.plugins import TerminalReward
from textenv.vocabulary import split_words


class Bleu(TerminalReward):
    """Each text's BLEU-n, from 0 to 1, with all of `data` as references. Case is ignored."""

    def __init__(self, data: Data, n: int = 4) -> None:
        self._references = References(_words(load_texts(data)), n)

    def evaluate(self, episodes: Episodes) -> Tensor:
        return torch.from_numpy(self._references.bleu(_words(episodes.texts))[:, -1])


def _words(texts: list[str]) -> list[list[str]]:
    return [split_words(text.lower()) for text in texts]
