"""From token rewards to advantages, as pure functions."""

from collections.abc import Mapping

import torch
from torch import Tensor

from textenv.agents.rollouts import Rollout
from textenv.backend import distributed
from textenv.episodes import Episodes


def discounted(rewards: Tensor, discount: float) -> Tensor:
    """(B, T) → (B, T): at token t, the sum over i ≥ t of discount^(i − t) × reward i."""
    if discount == 1:
        return rewards.flip(1).cumsum(1).flip(1)
    steps = torch.arange(rewards.shape[1], device=rewards.device)
    return rewards @ (discount ** (steps[:, None] - steps).clamp(min=0).to(rewards.dtype)).tril()


def returns_of(term_rewards: Mapping[str, Tensor], discounts: Mapping[str, float]) -> Tensor:
    """(B, T) the sum of each term's returns under its own discount. For the paper's product, this is Q."""
    return torch.stack([discounted(rewards, discounts[name]) for name, rewards in term_rewards.items()]).sum(0)


def held(returns: Tensor, lengths: Tensor, seq_len: int) -> Tensor:
    """(B, T) → (B, seq_len), with each episode's last return carried on past its end.

    A baseline made of these is defined at every position, even where only one episode is still going.
    """
    return returns.gather(1, torch.arange(seq_len, device=returns.device).minimum(lengths[:, None] - 1))


def leave_one_out(returns: Tensor, groups: Tensor) -> Tensor:
    """(B, T) → (B, T): the mean of the other rows in each row's group, or of all other rows if it is alone."""
    sizes = torch.bincount(groups)[groups, None]
    in_group = torch.zeros_like(returns).index_add(0, groups, returns)[groups] - returns
    in_batch = returns.sum(0) - returns
    return torch.where(sizes > 1, in_group / (sizes - 1), in_batch / max(1, len(returns) - 1))


def imputed(rewards: Tensor, missing: Tensor, episodes: Episodes) -> Tensor:
    """(B, T) one term's rewards. Where it is `missing`, the episode gets the mean of the others with its prompt.

    A None then neither helps nor hurts an episode, where a 0 would be the best of negative rewards.
    """
    groups, totals = episodes.groups(), rewards.sum(1) * ~missing
    sums, counts = (torch.zeros_like(totals).index_add(0, groups, x)[groups] for x in (totals, (~missing).float()))
    means = torch.where(counts > 0, sums / counts, totals.sum() / (~missing).sum().clamp(min=1))
    return torch.where(missing[:, None], means[:, None] * episodes.last, rewards)


def imputed_rewards(rollout: Rollout) -> dict[str, Tensor]:
    """Each term's (B, T) rewards, with any None `imputed`."""
    gaps = {name: missing for name, missing in rollout.missing.items() if missing.any()}
    return rollout.term_rewards | {n: imputed(rollout.term_rewards[n], gaps[n], rollout.episodes) for n in gaps}


def with_log_probs(rewards: Mapping[str, Tensor], rollout: Rollout, log_probs: Tensor) -> dict[str, Tensor]:
    """Each term's (B, T) rewards, with the policy's own `log_probs` added to the terms that count them."""
    rewards, episodes = dict(rewards), rollout.episodes
    for name, term in rollout.log_prob_terms:
        credited = log_probs if term.dense else episodes.last * log_probs.sum(1, keepdim=True)
        rewards[name] = rewards[name] + term.log_prob_weight * credited
    return rewards


def baselines(kind: str, returns: Tensor, lengths: Tensor, groups: Tensor, seq_len: int) -> Tensor:
    """(B, seq_len) or (seq_len,) what each return is compared with. The episodes of every process count."""
    if kind == "none":
        return returns.new_zeros(seq_len)
    everyone = distributed.concatenated(held(returns, lengths, seq_len))
    if kind == "batch":
        return everyone.mean(0)
    return own_share(group_mean(everyone, groups) if kind == "group" else leave_one_out(everyone, groups))


def group_mean(values: Tensor, groups: Tensor) -> Tensor:
    """(B, T) → (B, T): the mean of each row's group."""
    return torch.zeros_like(values).index_add(0, groups, values)[groups] / torch.bincount(groups)[groups, None]


def group_std(totals: Tensor, groups: Tensor, scored: Tensor) -> Tensor:
    """(B,) → (B,): the standard deviation of the scored episodes of each row's group. It is 0 if they are all equal."""
    totals = totals.double()  # In float32 a mean of equal numbers can miss them, which GRPO would scale up.
    squares = (totals - group_mean(totals[:, None], groups)[:, 0]).square() * scored
    sums, counts = (torch.zeros_like(totals).index_add(0, groups, each)[groups] for each in (squares, scored.double()))
    return (sums / (counts - 1).clamp(min=1)).sqrt().float()


def own_share(rows: Tensor) -> Tensor:
    """This process's part of the rows of every process."""
    return rows.chunk(distributed.size())[distributed.rank()]


def shared_groups(episodes: Episodes) -> Tensor:
    """`episodes.groups()` over the episodes of every process."""
    return distributed.concatenated(episodes.group_keys()).unique(dim=0, return_inverse=True)[1]
