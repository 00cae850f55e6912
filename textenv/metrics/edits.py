"""SARI (Xu et al. 2016), as the EASSE package computes it for a corpus."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from textenv.errors import require
from textenv.tokenization.vocabulary import space_characters

_ORDERS = range(1, 5)
Counts = Counter[tuple[str, ...]]


class SariParts(NamedTuple):
    """From 0 to 100: the F1 of the n-grams that were added, kept and deleted, each a mean over n from 1 to 4."""

    add: float
    keep: float
    delete: float

    @classmethod
    def of(cls, counts: np.ndarray) -> "SariParts":
        """Compute the scores from any rows of `sari_counts`."""
        right, total = np.moveaxis(counts.sum(0), -1, 0)
        return cls(*(100 * (2 * right / total.clip(min=1)).mean(1)).tolist())

    @property
    def score(self) -> float:
        return sum(self) / 3


def sari(sources: Sequence[str], outputs: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Compute corpus SARI, from 0 to 100, with one list of references for each source."""
    return sari_parts(sources, outputs, references).score


def sari_parts(sources: Sequence[str], outputs: Sequence[str], references: Sequence[Sequence[str]]) -> SariParts:
    return SariParts.of(sari_counts(sources, outputs, references))


def sari_counts(sources: Sequence[str], outputs: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """Count edits, (N, 3 kinds, 4 orders, 2): those shared with the references, and the total of both sides."""
    sizes = f"{len(sources)} sources, {len(outputs)} outputs and {len(references)} lists of references"
    require(len(sources) == len(outputs) == len(references) > 0, f"SARI needs as many of each, not {sizes}.")
    require(all(each and not isinstance(each, str) for each in references), "Each source needs a list of references.")
    counts = [
        [_edits(*orders, len(each)) for orders in zip(*_given(source, tuple(each)), _ngrams(output), strict=True)]
        for source, output, each in zip(sources, outputs, references, strict=True)
    ]
    return np.array(counts).swapaxes(1, 2)


def _edits(source: Counts, wanted: Counts, output: Counts, references: int) -> list[tuple[int, int]]:
    """An addition counts once. What is kept or deleted counts for each reference that agrees."""
    added, to_add = output.keys() - source.keys(), wanted.keys() - source.keys()
    both_keep = both_delete = kept = 0
    for ngram, count in source.items():
        had = count * references
        made, asked = min(had, output[ngram] * references), min(had, wanted[ngram])
        both_keep += min(made, asked)
        both_delete += had - max(made, asked)
        kept += made + asked
    deleted = 2 * references * source.total() - kept
    return [(len(added & to_add), len(added) + len(to_add)), (both_keep, kept), (both_delete, deleted)]


@lru_cache(4096)
def _given(source: str, references: tuple[str, ...]) -> tuple[list[Counts], list[Counts]]:
    return _ngrams(source), _ngrams(*references)


def _ngrams(*texts: str) -> list[Counts]:
    rows = [_tokenizer()(space_characters(text.lower())).split() for text in texts]
    return [Counter(tuple(row[i : i + n]) for row in rows for i in range(len(row) - n + 1)) for n in _ORDERS]


@cache
def _tokenizer() -> Any:
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

    return Tokenizer13a()
