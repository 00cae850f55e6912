"""A reward for texts of the right length."""

from statistics import fmean

from torch import Tensor

from textenv.data import Data, load_texts
from textenv.episodes import Episodes
from textenv.errors import InputError, require
from textenv.plugins import TerminalReward
from textenv.vocabulary import split_words


class Length(TerminalReward):
    """1 for a text of `target` tokens, 1/2 for one of half or twice that, 0 for an empty one.

    With no `target`, it is the mean length of `data`.
    """

    def __init__(self, target: float | None = None, data: Data | None = None) -> None:
        if target is None:
            if data is None:
                raise InputError("The length reward needs a target, as in length(12), or data to take it from.")
            target = fmean(len(split_words(text)) for text in load_texts(data))
        require(target > 0, f"The target length is above 0, not {target}.")
        self.target = target

    def evaluate(self, episodes: Episodes) -> Tensor:
        ratio = episodes.text_lengths / self.target
        return ratio.minimum(1 / ratio)
