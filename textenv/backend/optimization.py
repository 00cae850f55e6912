"""The gradient step that every learner takes, and the schedule of supervised ones."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from textenv.backend import distributed

_WARM_UP = 50


def optimizer_step(
    optimizer: torch.optim.Optimizer, loss: Tensor | Iterable[Tensor], max_norm: float = math.inf
) -> None:
    """One step on `loss`, or on the sum of several that take a backward pass each, with
    the gradient's norm clipped to `max_norm`."""
    optimizer.zero_grad()
    for part in [loss] if isinstance(loss, Tensor) else loss:
        distributed.synchronized(part, optimizer).backward()
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    if max_norm < math.inf:
        torch.nn.utils.clip_grad_norm_(parameters, max_norm, foreach=True)
    optimizer.step()


def adamw(parameters: Iterable[nn.Parameter], weight_decay: float) -> torch.optim.Optimizer:
    """Biases and scales do not decay."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in trained if weight.ndim > 1], "weight_decay": weight_decay},
        {"params": [bias for bias in trained if bias.ndim == 1], "weight_decay": 0.0},
    ]
    return _restoring_strides(torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True))


def adam(parameters: Iterable[nn.Parameter], learning_rate: float) -> torch.optim.Optimizer:
    return _restoring_strides(torch.optim.Adam(parameters, learning_rate, fused=True))


def _restoring_strides(optimizer: torch.optim.Optimizer) -> torch.optim.Optimizer:
    """The fused kernel walks a weight and its moments in memory order, so loaded moments must take its strides."""
    optimizer.register_load_state_dict_post_hook(_match_strides)
    return optimizer


def _match_strides(optimizer: torch.optim.Optimizer) -> None:
    for weight, state in optimizer.state.items():
        for name in ("exp_avg", "exp_avg_sq"):
            state[name] = torch.empty_like(weight).copy_(state[name])


def schedule(optimizer: torch.optim.Optimizer, highest: float, step: int, steps: int) -> None:
    """Set the learning rate for update `step` of `steps`. It warms up, and falls to 0 over the last 70%."""
    for group in optimizer.param_groups:
        group["lr"] = highest * min((step + 1) / min(_WARM_UP, steps / 3), 1, (steps - step) / (0.7 * steps))
