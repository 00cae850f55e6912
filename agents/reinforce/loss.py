"""The terms of REINFORCE's objective."""

import torch
from torch import Tensor

from textenv.episodes import Episodes
from textenv.policies import Policy


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor, divisors: Tensor | float) -> Tensor:
    """−Σ_t A_t log π(y_t) for the mean episode. The first two are (B, T), and each episode's sum is divided."""
    return -((advantages * log_probs).sum(1) / divisors).mean()


def likelihood_loss(policy: Policy, real: Episodes, count: int, *, per_token: bool) -> Tensor:
    """The mean negative log-likelihood of `count` random real texts, with dropout on as in pre-training."""
    batch = real[torch.randint(len(real), (count,), device=real.device)]
    policy.train()
    with policy.autocast():
        nll = torch.stack([policy.likelihood(bucket).nll for _, bucket in batch.buckets()]).sum() / count
    policy.eval()
    return nll / batch.lengths.float().mean() if per_token else nll
