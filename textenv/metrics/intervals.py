"""Bootstrap confidence intervals for metrics."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

Metrics = dict[str, float]
_RESAMPLES = 500


def with_intervals(measure: Callable[[np.ndarray], Metrics], groups: Sequence[Hashable]) -> Metrics:
    """Compute `measure` on all rows, adding `NAME_interval`: the half-width of each 95% bootstrap interval.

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
