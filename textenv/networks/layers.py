"""Building blocks that the networks share."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from textenv.backend.linear import derived, linear, weights_are_fixed
from textenv.backend.precision import emulates_bfloat16
from textenv.states import State

_ROWS_FOR_CELL = 24
"""Up to this batch size, one step on a CPU is faster with `lstm_cell` than with the whole-sequence kernel."""


class Recurrence(nn.Module):
    """An LSTM whose state has a row per episode."""

    def __init__(self, inputs: int, hidden_size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, hidden_size, batch_first=True)

    def train(self, mode: bool = True) -> Self:
        """Stay in training mode, outside which cuDNN has no backward pass. There is no dropout here to switch off."""
        return self

    def forward(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, L, inputs) and two of (B, hidden_size) → (B, L, hidden_size) and the state after them."""
        if emulates_bfloat16(inputs):
            return self._in_float32(inputs, state)
        if inputs.shape[1] == 1 and (len(inputs) <= _ROWS_FOR_CELL or not inputs.is_cpu):
            hidden, cell = torch.lstm_cell(inputs[:, 0], state, *self.lstm.all_weights[0])
            return hidden[:, None], (hidden, cell)
        if inputs.is_cuda and torch.is_autocast_enabled("cuda"):  # cuDNN might get float16, whose gradients underflow.
            return self._in_float32(inputs, state)
        outputs, (hidden, cell) = self.lstm(inputs, tuple(part[None].contiguous() for part in state))
        return outputs, (hidden[0], cell[0])

    def read_tokens(
        self, ids: Tensor, embed: Callable[[Tensor], Tensor], size: int, state: State
    ) -> tuple[Tensor, State]:
        """`forward` on `embed(ids)`, which must depend on the id alone, for (B, L) ids below `size`.

        Half of an LSTM's arithmetic is on its input. While a CPU decodes, that is done once for each distinct token.
        """
        decoding = ids.shape[0] > _ROWS_FOR_CELL and ids.shape[1] == 1 and ids.is_cpu and weights_are_fixed()
        if not decoding or torch.is_autocast_enabled("cpu"):
            return self(embed(ids), state)
        (for_input, for_hidden, *biases), tokens = self.lstm.all_weights[0], ids[:, 0]
        table, known = derived(self, lambda: (torch.empty(size, len(for_input)), torch.zeros(size, dtype=torch.bool)))
        if len(new := tokens[~known[tokens]].unique()):
            table[new], known[new] = linear(embed(new), for_input, biases[0] + biases[1]), True
        gates = linear(state[0].float(), for_hidden, None).add_(table.index_select(0, tokens))
        candidate = gates.chunk(4, dim=1)[2].tanh()
        input_gate, forget_gate, _, output_gate = gates.sigmoid_().chunk(4, dim=1)
        cell = candidate.mul_(input_gate).addcmul_(forget_gate, state[1])
        hidden = cell.tanh().mul_(output_gate)
        return hidden[:, None], (hidden, cell)

    def _in_float32(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        with torch.autocast(inputs.device.type, enabled=False):
            return self(inputs.float(), tuple(part.float() for part in state))


class SentenceDropout(nn.Module):
    """Dropout with one mask for all of a sentence's tokens (variational dropout, Gal and Ghahramani 2016)."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply dropout to (B, L, hidden_size) inputs."""
        if not self.training or not self.rate:
            return inputs
        return inputs * ((torch.rand_like(inputs[:, :1]) >= self.rate) / (1 - self.rate))


def windows(inputs: Tensor, size: int) -> Tensor:
    """Unfold (B, L + size − 1, H) into (B, L, size × H) sliding windows, for a causal convolution."""
    length = inputs.shape[1] - size + 1
    return torch.cat([inputs[:, start : start + length] for start in range(size)], dim=-1)
