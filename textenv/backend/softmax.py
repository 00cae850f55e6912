"""The log-probability of chosen tokens, which is most of the memory traffic of training."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class PickedLogSoftmax(torch.autograd.Function):
    """(N, V) logits and (N,) ids → (N,) log-probabilities, in half the passes over the logits of `cross_entropy`."""

    @staticmethod
    def forward(context: Any, logits: Tensor, ids: Tensor) -> Tensor:
        probabilities = logits.softmax(1, dtype=logits.dtype)
        rows = torch.arange(len(ids), device=ids.device)
        context.save_for_backward(probabilities, rows, ids)
        normalizer = logits.amax(1).float() - probabilities.amax(1).float().log()
        return logits[rows, ids].float() - normalizer

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        probabilities, rows, ids = context.saved_tensors
        gradient = gradient.to(probabilities.dtype)
        result = probabilities * -gradient[:, None]
        result[rows, ids] += gradient
        return result, None


def with_gradient_taken(pick: Callable[..., Tensor], hidden: Tensor, *arguments: Any) -> Tensor:
    """`pick(hidden, *arguments)`, which gives one number for each of the (N, H) rows and trains no weight of its own.

    Its gradient is taken now, while the logits are in the cache, so they are neither kept nor worked out again.
    """
    given = hidden.detach().requires_grad_()
    picked = pick(given, *arguments)
    (gradient,) = torch.autograd.grad(picked.sum(), given)
    return picked.detach() + ((hidden - given.detach()).float() * gradient).sum(1)
