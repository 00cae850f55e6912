"""The gradient step that every learner takes."""

import torch
from torch import Tensor


def descend(optimizer: torch.optim.Optimizer, loss: Tensor, max_norm: float) -> None:
    """One step on `loss`, with the gradient's norm clipped to `max_norm`."""
    optimizer.zero_grad()
    loss.backward()
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    torch.nn.utils.clip_grad_norm_(parameters, max_norm, foreach=True)
    optimizer.step()
