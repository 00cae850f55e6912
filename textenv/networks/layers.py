"""Building blocks that the networks share."""

from typing import Self

import torch
from torch import Tensor, nn

from textenv.backend.precision import emulates_bfloat16
from textenv.states import State

_ROWS_FOR_CELL = 24
"""Up to here, one step on a CPU of the whole-sequence LSTM kernel is mostly its set-up."""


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
