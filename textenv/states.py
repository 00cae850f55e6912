"""The state that a policy or a dense reward carries from one chunk of tokens to the next."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

State = tuple[Tensor, ...]
"""Tensors that each have one row per episode."""


def take_rows(state: State, rows: Tensor) -> State:
    return tuple(part.index_select(0, rows) for part in state)


def distinct_rows(keys: Tensor) -> tuple[Tensor, Tensor]:
    """For (B, K) keys: one row of each kind, (U,), and each row's place among those, (B,)."""
    kinds, places = keys.unique(dim=0, return_inverse=True)
    rows = torch.arange(len(keys), device=keys.device)
    return rows.new_zeros(len(kinds)).scatter_(0, places, rows), places


def put_rows(state: State, rows: Tensor, new: State) -> State:
    """A copy of `state` with `rows` replaced. Where sizes differ, as KV caches' do, the smaller is left-padded."""
    return tuple(_put(part, rows, update) for part, update in zip(state, new, strict=True))


def widened(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """Left-pad `tensor` with zeros along each dimension, up to `shape`."""
    missing = [amount for have, want in zip(tensor.shape, shape, strict=True) for amount in (0, want - have)]
    return torch.constant_pad_nd(tensor, missing[::-1]) if any(missing) else tensor


def _put(part: Tensor, rows: Tensor, update: Tensor) -> Tensor:
    if part.shape[1:] != update.shape[1:]:
        shape = list(map(max, part.shape[1:], update.shape[1:]))
        part, update = widened(part, (len(part), *shape)), widened(update, (len(update), *shape))
    dtype = torch.promote_types(part.dtype, update.dtype)
    return part.to(dtype).index_copy(0, rows, update.to(dtype))


def advance_ragged(state: State, lengths: Tensor, advance: Callable[[Tensor, int, State], State]) -> State:
    """Advance each row by its own number of tokens, with one `advance(rows, length, state)` per distinct length."""
    for length in set(lengths.tolist()) - {0}:
        rows = torch.nonzero(lengths == length)[:, 0]
        state = put_rows(state, rows, advance(rows, length, take_rows(state, rows)))
    return state
