"""Choosing what to measure, and how far a measure can be trusted."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import numpy as np

Metrics = dict[str, float]
Item = TypeVar("Item")
_RESAMPLES = 500


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` items from all through the list, which in a real corpus is often in order of topic."""
    return [items[place] for place in np.linspace(0, len(items) - 1, min(count, len(items)), dtype=int)]


def with_intervals(measure: Callable[[np.ndarray], Metrics], groups: Sequence[Hashable]) -> Metrics:
    """`measure` of all rows and, under each name plus `_interval`, half the width of its 95% bootstrap interval.

    Rows of one group, such as rewrites of one source, are resampled together.
    """
    members: dict[Hashable, list[int]] = {}
    for row, group in enumerate(groups):
        members.setdefault(group, []).append(row)
    rows, rng, metrics = list(members.values()), np.random.default_rng(0), measure(np.arange(len(groups)))
    draws = rng.integers(len(rows), size=(_RESAMPLES, len(rows)))
    resampled = [measure(np.array([row for group in draw for row in rows[group]])) for draw in draws.tolist()]
    ends = {name: np.percentile([each.get(name, 0.0) for each in resampled], [2.5, 97.5]) for name in metrics}
    return metrics | {f"{name}_interval": float(high - low) / 2 for name, (low, high) in ends.items()}
