"""From credits to advantages."""

from collections.abc import Mapping

import torch
from torch import Tensor

from textenv.backend import distributed
from textenv.episodes import Episodes

_OUTLIER = 20


def discounted(term_rewards: Tensor, discount: float) -> Tensor:
    """(B, T) → (B, T): at token t, the sum over i ≥ t of discount^(i − t) × credit i."""
    if discount == 1:
        return term_rewards.flip(1).cumsum(1).flip(1)
    steps = torch.arange(term_rewards.shape[1], device=term_rewards.device)
    return term_rewards @ (discount ** (steps[:, None] - steps).clamp(min=0).to(term_rewards.dtype)).tril()


def returns_of(term_rewards: Mapping[str, Tensor], discounts: Mapping[str, float]) -> Tensor:
    """(B, T) the sum of each term's returns under its own discount. For the paper's product, this is Q."""
    return torch.stack([discounted(credit, discounts[name]) for name, credit in term_rewards.items()]).sum(0)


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


def imputed(term_rewards: Tensor, missing: Tensor, episodes: Episodes) -> Tensor:
    """(B, T) one term's credits. Where it is `missing`, the episode gets the mean of the others with its prompt.

    A None then neither helps nor hurts an episode, where a 0 would be the best of negative rewards.
    """
    groups, totals = episodes.groups(), term_rewards.sum(1) * ~missing
    sums, counts = (torch.zeros_like(totals).index_add(0, groups, x)[groups] for x in (totals, (~missing).float()))
    means = torch.where(counts > 0, sums / counts, totals.sum() / (~missing).sum().clamp(min=1))
    return torch.where(missing[:, None], means[:, None] * episodes.last, term_rewards)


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
