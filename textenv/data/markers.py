"""The words that give a style away."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from textenv.data.corpus import Example

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[{_UNSPACED}]|['’]?[^\W{_UNSPACED}]+(?:['’][^\W{_UNSPACED}]+)*|[^\w\s]")
"""A word, a mark, or one character of a script that has no spaces."""
_SMOOTHING = 2.0


class StyleCounts:
    """Naive Bayes over words, with every style equally likely however many sentences it has."""

    def __init__(self, examples: Sequence[Example], names: Sequence[str]) -> None:
        counts = [Counter(chain.from_iterable(_words(e.text) for e in examples if e.style == name)) for name in names]
        self._rows = {word: row for row, word in enumerate(dict.fromkeys(chain.from_iterable(counts)))}
        table = np.array([[count[word] for count in counts] for word in self._rows], dtype=float)
        rates = table * (table.sum(0).mean() / table.sum(0).clip(min=1)) + _SMOOTHING
        self._log_shares = np.log(rates / rates.sum(1, keepdims=True))

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        """(len(texts), styles)."""
        rows = ([self._rows[word] for word in _words(text) if word in self._rows] for text in texts)
        scores = np.array([self._log_shares[row].sum(0) for row in rows])
        weights = np.exp(scores - scores.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    def markers(self, ratio: float) -> frozenset[str]:
        """The words, in lower case, that are `ratio` times as common in one style as in another."""
        telling = np.ptp(self._log_shares, axis=1) >= np.log(ratio)
        return frozenset(word for word, row in self._rows.items() if telling[row])


def _words(text: str) -> list[str]:
    return WORD.findall(text.lower())
