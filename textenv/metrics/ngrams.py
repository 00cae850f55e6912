"""N-gram counts of many sentences at once."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, repeat

import numpy as np
from numpy.typing import NDArray

from textenv.errors import require

Integers = NDArray[np.int64]
Sentences = Sequence[Sequence[Hashable]]
"""Lists of tokens, which may be words or ids."""


@dataclass(frozen=True)
class Counts:
    """N-grams of one order: sentence `sentences[i]` holds n-gram `grams[i]`, `times[i]` times. Sorted by n-gram."""

    grams: Integers
    sentences: Integers
    times: Integers


class NgramIndex:
    """Numbers the distinct n-grams of some sentences, for each order up to `n`.

    An n-gram's key joins the number of its first n − 1 tokens to that of its last token. That fits one integer at any
    order, so counting is sorting and look-up is binary search.

    Attributes:
        lengths: The number of tokens in each sentence.
        counts: The sentences' n-grams, from unigrams up.
    """

    def __init__(self, sentences: Sentences, n: int) -> None:
        require(n >= 1, f"The n-gram order is 1 or more, not {n}.")
        self._n = n
        self._tokens = dict(zip(dict.fromkeys(chain.from_iterable(sentences)), count()))
        self._keys: list[Integers] = []
        self.lengths = lengths_of(sentences)
        self.counts = list(self.count(sentences))

    def count(self, sentences: Sentences) -> Iterator[Counts]:
        """For each order, the n-grams of `sentences` that this index holds."""
        lengths = lengths_of(sentences)
        unknown = len(self._tokens)
        tokens = np.fromiter(map(self._tokens.get, chain.from_iterable(sentences), repeat(unknown)), np.int64)
        owners = np.repeat(np.arange(len(lengths)), lengths)
        ends = np.cumsum(lengths)[owners]
        starts, grams = np.arange(len(tokens)), np.zeros_like(tokens)
        for order in range(self._n):
            fits = starts + order < ends[starts]
            starts = starts[fits]
            grams = self._number(order, grams[fits] * (unknown + 1) + tokens[starts + order])
            starts, grams = starts[grams >= 0], grams[grams >= 0]
            pairs, times = np.unique(grams * len(lengths) + owners[starts], return_counts=True)
            yield Counts(pairs // len(lengths), pairs % len(lengths), times)

    def _number(self, order: int, keys: Integers) -> Integers:
        """The number of each key, or −1 if it has none. The first keys seen at an order define its numbers."""
        distinct, places = np.unique(keys, return_inverse=True)
        if order == len(self._keys):
            self._keys.append(np.append(distinct, np.iinfo(np.int64).max))
            return places
        numbers = np.searchsorted(self._keys[order], distinct)
        return np.where(self._keys[order][numbers] == distinct, numbers, -1)[places]


def lengths_of(sentences: Sentences) -> Integers:
    require(len(sentences), "There are no sentences to score.")
    require(not isinstance(sentences[0], str), "Pass each sentence as a list of tokens: see textenv.metrics.tokenize.")
    return np.fromiter(map(len, sentences), np.int64, len(sentences))


def distinct(hypotheses: Sentences, n: int = 2) -> float:
    """The share of all n-grams that are different from each other (Li et al. 2016)."""
    counts = NgramIndex(hypotheses, n).counts[-1]
    return len(np.unique(counts.grams)) / max(1, int(counts.times.sum()))
