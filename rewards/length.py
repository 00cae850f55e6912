"""A reward for texts of the right length."""

from statistics import fmean

import torch
from torch import Tensor

from textenv.data import Data, load_texts
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.plugins import TerminalReward
from textenv.tokenization.vocabulary import Vocabulary


class Length(TerminalReward):
    """1 for a completion of `target` tokens, 1/2 for one of half or twice that, 0 for an empty one.

    The prompt and the end token do not count. With no `target`, it is the mean length of `data` in the env's tokens.
    """

    def __init__(self, target: float | None = None, data: Data | None = None) -> None:
        given = target is not None or data is not None
        require(given, "The length reward needs a target, as in length(12), or data to take it from.")
        require(target is None or target > 0, f"The target length is above 0, not {target}.")
        self.target = target
        self._texts = load_texts(data) if target is None and data is not None else []
        self._means: dict[Vocabulary, float] = {}

    def prepare(self, vocabulary: Vocabulary, device: torch.device) -> None:
        if self.target is None and vocabulary not in self._means:
            self._means[vocabulary] = fmean(map(len, vocabulary.encode_all(self._texts)))

    def evaluate(self, episodes: Episodes) -> Tensor:
        ratio = (episodes.text_lengths - episodes.prompt_lengths) / (self.target or self._means[episodes.vocabulary])
        return ratio.minimum(ratio.reciprocal())
