"""From credits to advantages."""

from collections.abc import Mapping

import torch
from torch import Tensor

from textenv import distributed


def discounted(credits: Tensor, discount: float) -> Tensor:
    """(B, T) → (B, T): at token t, the sum over i ≥ t of discount^(i − t) × credit i."""
    if discount == 1:
        return credits.flip(1).cumsum(1).flip(1)
    steps = torch.arange(credits.shape[1], device=credits.device)
    return credits @ (discount ** (steps[:, None] - steps).clamp(min=0).to(credits.dtype)).tril()


def returns_of(credits: Mapping[str, Tensor], discounts: Mapping[str, float]) -> Tensor:
    """(B, T) the sum of each term's returns under its own discount. For the paper's product, this is Q."""
    return torch.stack([discounted(credit, discounts[name]) for name, credit in credits.items()]).sum(0)


def held(returns: Tensor, lengths: Tensor, width: int) -> Tensor:
    """(B, T) → (B, width), with each episode's last return carried on past its end.

    A baseline made of these is defined at every position, even where only one episode is still going.
    """
    return returns.gather(1, torch.arange(width, device=returns.device).minimum(lengths[:, None] - 1))


def leave_one_out(returns: Tensor, groups: Tensor) -> Tensor:
    """(B, T) → (B, T): the mean of the other rows in each row's group, or of all other rows if it is alone."""
    sizes = torch.bincount(groups)[groups, None]
    in_group = torch.zeros_like(returns).index_add(0, groups, returns)[groups] - returns
    in_batch = returns.sum(0) - returns
    return torch.where(sizes > 1, in_group / (sizes - 1), in_batch / max(1, len(returns) - 1))


def pooled(values: Tensor) -> Tensor:
    """The rows of every process that shares the batch."""
    return values if distributed.size() == 1 else torch.cat(distributed.gathered(values.cpu())).to(values.device)


class ReturnScale:
    """The highest that the standard deviation of all returns so far has been.

    If it fell as the policy settled, the rewards would grow against the KL penalty, and the policy would collapse.
    """

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.state = torch.zeros(4, dtype=torch.float64, device=device)

    def update(self, totals: Tensor) -> Tensor:
        """Count these (B,) returns, and give the scale. It is 1 until two returns have differed."""
        totals, moments, highest = totals.double(), self.state[:3], self.state[3]
        moments += torch.stack([torch.ones_like(totals), totals, totals.square()]).sum(1)
        _, mean, mean_square = moments / moments[0]
        highest.copy_(highest.fmax((mean_square - mean.square()).sqrt()))
        return torch.where(highest > 1e-6 * mean.abs(), highest, 1.0).float()
