"""Stop strings, which end an episode as soon as its completion holds one."""

from collections.abc import Sequence

import numpy as np

from textenv.errors import require
from textenv.tokenization.vocabulary import Vocabulary


class StopStrings:
    """As in `transformers`, the token that completes a stop string is kept. Only tokens that could are decoded."""

    def __init__(self, vocabulary: Vocabulary, strings: str | Sequence[str]) -> None:
        self.strings, self._vocabulary = [strings] if isinstance(strings, str) else list(strings), vocabulary
        require(all(isinstance(each, str) and each for each in self.strings), "stop= is a string, or a list of them.")
        last = {each[-1] for each in self.strings} | {"\ufffd"}  # That stands for a part of a character.
        pieces = vocabulary.decode_all(np.arange(len(vocabulary))[:, None])
        self._may_complete = np.array([" " in last or not last.isdisjoint(piece) for piece in pieces])
        self._most_tokens = max(len(each.encode()) for each in self.strings) + 1

    def find(self, ids: np.ndarray, prompt_lengths: np.ndarray, new: np.ndarray) -> np.ndarray:
        """(B,) each row's length at the first of its `new` tokens, a (B, T) mask, that completes a string; else 0."""
        lengths = np.zeros(len(ids), np.int64)
        for row, column in np.argwhere(new & self._may_complete[ids])[::-1].tolist():
            first = max(prompt_lengths[row], column + 1 - self._most_tokens)
            text = self._vocabulary.decode(ids[row, first : column + 1].tolist())
            if any(each in text for each in self.strings):
                lengths[row] = column + 1
        return lengths
