"""Building blocks that the networks share."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from textenv.precision import lowered
from textenv.states import State

_ROWS_FOR_CONVOLUTION = 96
_ROWS_FOR_SWAPPING, _WEIGHTS_FOR_SWAPPING = 8, 500_000
"""oneDNN copies its kernels at each call, so a large weight is better taken as the image, and a few rows as those."""
_ROWS_FOR_CELL = 24
"""Up to here, one step of the whole-sequence LSTM kernel is mostly its set-up."""


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`functional.linear`, as a 1 × 1 convolution when there are many rows on a CPU.

    PyTorch gives matrix products to MKL and convolutions to oneDNN, and only oneDNN uses AVX-512 on AMD processors.
    The dilation changes no value: without it, a single thread would not get oneDNN. bfloat16 products always do.
    """
    if inputs.device.type != "meta" and torch.is_autocast_enabled(inputs.device.type):
        return functional.linear(inputs, lowered(weight), bias)
    rows = inputs.numel() // inputs.shape[-1]
    if inputs.is_cpu and rows >= _ROWS_FOR_CONVOLUTION:
        return _convolved(inputs.reshape(rows, -1), weight, bias).reshape(*inputs.shape[:-1], -1)
    if inputs.is_cpu and rows >= _ROWS_FOR_SWAPPING and weight.numel() >= _WEIGHTS_FOR_SWAPPING:
        outputs = _convolved(weight, inputs.reshape(rows, -1), None).T.contiguous().view(*inputs.shape[:-1], -1)
        return outputs if bias is None else outputs + bias
    return functional.linear(inputs, weight, bias)


def _convolved(image: Tensor, kernels: Tensor, bias: Tensor | None) -> Tensor:
    """(N, width) and (M, width) → (N, M)."""
    pixels = image.reshape(1, len(image), 1, -1).permute(0, 3, 1, 2)
    outputs = functional.conv2d(pixels, kernels[:, :, None, None], bias, dilation=2)
    return outputs.permute(0, 2, 3, 1).reshape(len(image), -1)


class Linear(nn.Linear):
    """`nn.Linear` on `linear`."""

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


class TransposedLinear(nn.Module):
    """The same, for a weight of shape (inputs, outputs), as GPT-2 has."""

    weight: Tensor
    bias: Tensor

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight.T, self.bias)


class Recurrence(nn.Module):
    """An LSTM whose state has a row per episode."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, width, batch_first=True)

    def train(self, mode: bool = True) -> Self:
        """Stay in training mode, outside which cuDNN has no backward pass. There is no dropout here to switch off."""
        return self

    def forward(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, L, inputs) and two of (B, width) → (B, L, width) and the state after them."""
        if inputs.shape[1] == 1 and len(inputs) <= _ROWS_FOR_CELL:
            hidden, cell = torch.lstm_cell(inputs[:, 0], state, *self.lstm.parameters())
            return hidden[:, None], (hidden, cell)
        outputs, (hidden, cell) = self.lstm(inputs, tuple(part[None].contiguous() for part in state))
        return outputs, (hidden[0], cell[0])


class SentenceDropout(nn.Module):
    """Dropout with one mask for all of a sentence's tokens (Gal and Ghahramani 2016), so few numbers are drawn."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, inputs: Tensor) -> Tensor:
        """(B, L, width) → the same."""
        if not self.training or not self.rate:
            return inputs
        return inputs * ((torch.rand_like(inputs[:, :1]) >= self.rate) / (1 - self.rate))


def windows(inputs: Tensor, size: int) -> Tensor:
    """(B, L + size − 1, width) → (B, L, size × width): each token beside those before it, ready for a convolution."""
    length = inputs.shape[1] - size + 1
    return torch.cat([inputs[:, start : start + length] for start in range(size)], dim=-1)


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
