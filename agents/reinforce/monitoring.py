"""Noticing a reward that gives nothing to learn from."""

import warnings
from collections.abc import Mapping

import torch
from torch import Tensor

_UPDATES = 25


class ConstantRewardWatch:
    """Warns once if the return has had one value for 25 updates in a row, or a term has for the first 25."""

    def __init__(self) -> None:
        self._updates, self._streaks, self._warned = 0, dict[str, tuple[float, int]](), set[str]()

    def observe(self, terms: Mapping[str, Tensor]) -> None:
        """Take one update's (B,) totals, by term name."""
        self._updates += 1
        totals = torch.stack([*terms.values(), torch.stack(list(terms.values())).sum(0)])
        names = [*(f"The reward term {name!r}" for name in terms), "The reward"]
        ranges = list(zip(names, totals.amin(1).tolist(), totals.amax(1).tolist(), strict=True))
        for name, low, high in ranges if len(terms) > 1 else ranges[1:]:
            value, streak = self._streaks.get(name, (low, 0))
            streak = (streak if value == low else 0) + 1 if low == high else 0
            self._streaks[name] = low, streak
            if streak == _UPDATES and name not in self._warned and (streak == self._updates or name == names[-1]):
                self._warned.add(name)
                message = f"{name} has been {low:g} for every episode of {_UPDATES} updates, so it teaches nothing."
                warnings.warn(f"{message} Look at some samples, and at what it gives them.", stacklevel=2)
