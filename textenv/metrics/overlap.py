"""BLEU and self-BLEU as text GAN papers report them: NLTK's sentence BLEU with smoothing method 1, averaged."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from textenv.errors import require
from textenv.metrics.ngrams import Counts, Integers, NgramIndex, Sentences, lengths_of

_SMOOTHING = 0.1


class References:
    """Sentences that every hypothesis is compared with, indexed once for any number of calls."""

    def __init__(self, references: Sentences, n: int = 4) -> None:
        self._index = NgramIndex(references, n)
        self._most = [_most_in_one_sentence(counts.grams, counts.times) for counts in self._index.counts]
        self._lengths, self._length_counts = np.unique(self._index.lengths, return_counts=True)

    def bleu(self, hypotheses: Sentences) -> NDArray[np.float64]:
        """(hypotheses, n) the BLEU-1 to BLEU-n of each."""
        lengths = lengths_of(hypotheses)
        found = zip(self._index.count(hypotheses), self._most, strict=True)
        matches = (_clipped(counts, most[counts.grams], len(lengths)) for counts, most in found)
        return _sentence_bleu(matches, lengths, self._closest(lengths, leave_out=False))

    def self_bleu(self) -> NDArray[np.float64]:
        """(references, n) the BLEU-1 to BLEU-n of each reference against all the others."""
        lengths = self._index.lengths
        require(len(lengths) > 1, "Self-BLEU needs two sentences or more.")
        found = zip(self._index.counts, self._most, strict=True)
        matches = (_clipped(counts, _most_in_another(counts, most), len(lengths)) for counts, most in found)
        return _sentence_bleu(matches, lengths, self._closest(lengths, leave_out=True))

    def _closest(self, lengths: Integers, *, leave_out: bool) -> Integers:
        """The reference length nearest to each of `lengths`: the shorter on a tie."""
        distinct, places = np.unique(lengths, return_inverse=True)
        gaps = np.abs(distinct[:, None] - self._lengths).astype(float)
        if leave_out:
            gaps[(gaps == 0) & (self._length_counts == 1)] = np.inf
        return self._lengths[gaps.argmin(1)][places]


def bleu(hypotheses: Sentences, references: Sentences, n: int = 4) -> float:
    """Mean BLEU-n of each hypothesis against all the references. Higher is closer to real text."""
    return float(References(references, n).bleu(hypotheses)[:, -1].mean())


def self_bleu(hypotheses: Sentences, n: int = 4) -> float:
    """Mean BLEU-n of each hypothesis against all the others. Lower is more diverse, at an equal number of them."""
    return float(References(hypotheses, n).self_bleu()[:, -1].mean())


def _most_in_one_sentence(grams: Integers, times: Integers) -> Integers:
    most = np.zeros(grams.max(initial=-1) + 1, np.int64)
    np.maximum.at(most, grams, times)
    return most


def _most_in_another(counts: Counts, most: Integers) -> Integers:
    """For each entry of `counts`, the most times that its n-gram occurs in any other sentence."""
    on_top = counts.times == most[counts.grams]
    alone_on_top = on_top & (np.bincount(counts.grams, on_top)[counts.grams] == 1)
    runner_up = _most_in_one_sentence(counts.grams, np.where(on_top, 0, counts.times))
    return np.where(alone_on_top, runner_up[counts.grams], most[counts.grams])


def _clipped(counts: Counts, limits: Integers, sentences: int) -> NDArray[np.number]:
    return np.bincount(counts.sentences, np.minimum(counts.times, limits), minlength=sentences)


def _sentence_bleu(by_order: Iterable[NDArray[np.number]], lengths: Integers, closest: Integers) -> NDArray[np.float64]:
    matches = np.stack(list(by_order), axis=1)
    orders = np.arange(1, matches.shape[1] + 1)
    precisions = np.where(matches > 0, matches, _SMOOTHING) / np.maximum(1, lengths[:, None] - orders + 1)
    log_brevity = np.minimum(0, 1 - closest / np.maximum(1, lengths))
    return np.exp(log_brevity[:, None] + np.log(precisions).cumsum(1) / orders) * (matches[:, :1] > 0)
