"""The unit that rewards are measured in, so that one KL weight suits a reward of any scale."""

import torch
from torch import Tensor

_OUTLIER = 20


class ReturnScale:
    """The highest that the standard deviation of all returns so far has been.

    If it fell as the policy settled, the rewards would grow against the KL penalty, and the policy would collapse.
    Since it never falls, no outlier may set it: one of over 20 times the usual deviation is clipped before it counts.

    Attributes:
        state: The count, the sum and the sum of squares of the returns; the scale; and the first deviation seen.
    """

    def __init__(self, saved: Tensor | None = None) -> None:
        self.state = torch.zeros(5, dtype=torch.float64)
        if saved is not None:
            self.state[: len(saved)] = saved

    def update(self, totals: Tensor) -> float:
        """Count these (B,) returns, and give the scale. It is 1 until two returns have differed."""
        totals, (count, total, squares, highest, first) = totals.cpu().double(), self.state.tolist()
        if not len(totals):
            return highest or 1.0
        centre = total / count if count else totals.median().item()
        deviations = [0.0, *(totals - centre).abs().sort().values.tolist()]
        noise = 1e-6 * abs(centre)
        usual = max(highest, deviations[int(0.9 * len(totals))])
        if usual <= noise < deviations[-1]:  # A sparse reward: it takes two batches to tell what a usual one is.
            usual, first = min(first, deviations[-1]), deviations[-1]
        bound = usual * min(_OUTLIER, (count + len(totals)) ** 0.5 / 2)
        clipped = totals.where(
            (totals - centre).abs() <= _OUTLIER * usual, totals.clamp(centre - bound, centre + bound)
        )
        count, total, squares = (
            count + len(totals),
            total + clipped.sum().item(),
            squares + clipped.square().sum().item(),
        )
        spread = max(0.0, squares / count - (total / count) ** 2) ** 0.5
        highest = max(highest, spread if spread > noise else 0.0)
        self.state = self.state.new_tensor([count, total, squares, highest, first])
        return highest or first / len(totals) ** 0.5 or 1.0
