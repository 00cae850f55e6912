"""Building blocks that the networks share."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from textenv.backend.linear import linear
from textenv.backend.precision import emulates_bfloat16
from textenv.states import State

_ROWS_FOR_CELL = 24
"""Up to here, one step on a CPU of the whole-sequence LSTM kernel is mostly its set-up."""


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
        if emulates_bfloat16(inputs):
            return self._in_float32(inputs, state)
        if inputs.shape[1] == 1 and (len(inputs) <= _ROWS_FOR_CELL or not inputs.is_cpu):
            hidden, cell = torch.lstm_cell(inputs[:, 0], state, *self.lstm.all_weights[0])
            return hidden[:, None], (hidden, cell)
        if inputs.is_cuda and torch.is_autocast_enabled("cuda"):  # cuDNN might get float16, whose gradients underflow.
            return self._in_float32(inputs, state)
        outputs, (hidden, cell) = self.lstm(inputs, tuple(part[None].contiguous() for part in state))
        return outputs, (hidden[0], cell[0])

    def _in_float32(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        with torch.autocast(inputs.device.type, enabled=False):
            return self(inputs.float(), tuple(part.float() for part in state))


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
