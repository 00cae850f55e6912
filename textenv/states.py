"""The state that a policy or a dense reward carries from one chunk of tokens to the next."""

from collections.abc import Callable

import torch
from torch import Tensor

State = tuple[Tensor, ...]
"""Tensors that each have one row per episode."""


def take_rows(state: State, rows: Tensor) -> State:
    return tuple(part.index_select(0, rows) for part in state)


def put_rows(state: State, rows: Tensor, new: State) -> State:
    """A copy of `state` with `rows` replaced."""
    return tuple(part.index_copy(0, rows, update) for part, update in zip(state, new, strict=True))


def advance_ragged(state: State, lengths: Tensor, advance: Callable[[Tensor, int, State], State]) -> State:
    """Take each row through its own number of tokens, with one `advance(rows, length, state)` per distinct length."""
    for length in set(lengths.tolist()) - {0}:
        rows = torch.nonzero(lengths == length)[:, 0]
        state = put_rows(state, rows, advance(rows, length, take_rows(state, rows)))
    return state
