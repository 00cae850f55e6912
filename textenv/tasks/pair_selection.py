"""Which pairs a simplifier learns from."""

from collections.abc import Sequence

from textenv.data import Example
from textenv.data.word_list import WORD
from textenv.metrics.entailment import EntailmentModel


def most_reworded(pairs: Sequence[Example], count: int) -> list[Example]:
    """For each source and level, the `count` rewrites with the most new words. The others mostly copy or delete."""
    groups: dict[tuple[str, float | None], list[Example]] = {}
    for pair in pairs:
        groups.setdefault((pair.source, pair.level), []).append(pair)
    return [pair for group in groups.values() for pair in sorted(group, key=_new_words, reverse=True)[:count]]


def entailed(pairs: Sequence[Example], model: EntailmentModel, least: float) -> list[Example]:
    """The pairs whose source entails the rewrite with a probability of `least` or more."""
    probabilities = model([pair.source for pair in pairs], [pair.text for pair in pairs])
    return [pair for pair, probability in zip(pairs, probabilities, strict=True) if probability >= least]


def _new_words(pair: Example) -> int:
    return len(set(WORD.findall(pair.text.lower())) - set(WORD.findall(pair.source.lower())))
