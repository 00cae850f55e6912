"""Which pairs a simplifier learns from."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from textenv.data import Example
from textenv.data.markers import WORD
from textenv.metrics.entailment import EntailmentModel

FEWEST_PAIRS = 2000


def reworded(pairs: Sequence[Example], max_copied: float) -> list[Example]:
    """The pairs that copy at most `max_copied`, or else the 2,000 that copy least.

    Copying is the likeliest next token wherever people disagree on an edit, so a policy copies far more than its data.
    """
    shares = list(map(copied_share, pairs))
    limit = max(max_copied, *sorted(shares)[:FEWEST_PAIRS])
    return [pair for pair, share in zip(pairs, shares, strict=True) if share <= limit]


def copied_share(pair: Example) -> float:
    """The share of the rewrite's word bigrams that are in its source."""
    source, text = (Counter(pairwise(_words(each))) for each in (pair.source, pair.text))
    return (source & text).total() / max(1, text.total())


def entailed(pairs: Sequence[Example], model: EntailmentModel, least: float) -> list[Example]:
    """The pairs whose source entails the rewrite with a probability of `least` or more."""
    probabilities = model([pair.source for pair in pairs], [pair.text for pair in pairs])
    return [pair for pair, probability in zip(pairs, probabilities, strict=True) if probability >= least]


def _words(text: str) -> list[str]:
    return [word for word in WORD.findall(text.lower()) if word[-1].isalnum()]
