"""The log-probability of chosen tokens, which is most of the memory traffic of training."""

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
