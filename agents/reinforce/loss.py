"""The terms of REINFORCE's objective."""

import torch
from torch import Tensor

from textenv.episodes import Episodes
from textenv.policies import Policy


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor, divisors: Tensor | float) -> Tensor:
    """−Σ_t A_t log π(y_t) for the mean episode. The first two are (B, T), and each episode's sum is divided."""
    return -((advantages * log_probs).sum(1) / divisors).mean()


def clipped_loss(log_ratios: Tensor, advantages: Tensor, divisors: Tensor | float, clip_range: float) -> Tensor:
    """PPO's clipped objective, for (B, T) log π(y_t) − log π_old(y_t). At π_old its gradient is the policy gradient."""
    ratios = log_ratios.exp()
    surrogate = torch.minimum(ratios * advantages, ratios.clamp(1 - clip_range, 1 + clip_range) * advantages)
    return -(surrogate.sum(1) / divisors).mean()


def kl_loss(log_probs: Tensor, old: Tensor, reference: Tensor, divisors: Tensor | float) -> Tensor:
    """GRPO's estimate of each token's KL divergence from `reference`, weighted for having been sampled from `old`."""
    gaps = reference - log_probs
    return (((gaps.exp() - gaps - 1) * (log_probs - old).exp()).sum(1) / divisors).mean()


def likelihood_loss(policy: Policy, real: Episodes, count: int, *, per_token: bool) -> Tensor:
    """The mean negative log-likelihood of `count` random real texts, with dropout on as in pre-training."""
    batch = real[torch.randint(len(real), (count,), device=real.device)]
    policy.train()
    with policy.autocast():
        nll = torch.stack([policy.likelihood(bucket).nll for _, bucket in batch.buckets()]).sum() / count
    policy.eval()
    return nll / batch.lengths.float().mean() if per_token else nll
