"""transformers' key-value caches, as views of the tensors in a policy's state. Importing this imports transformers."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache, StaticLayer

from textenv.states import State


def growing(tensors: Sequence[Tensor]) -> Any:
    """A `DynamicCache` over each layer's keys and values in turn, without the copy that its constructor makes."""
    pairs = list(zip(tensors[::2], tensors[1::2], strict=True))
    cache: Any = DynamicCache([(keys[:, :, :0], values[:, :, :0]) for keys, values in pairs])
    for layer, pair in zip(cache.layers, pairs, strict=True):
        layer.keys, layer.values = pair
    return cache


def static(tensors: Sequence[Tensor], column: Tensor) -> Cache:
    """A cache that writes one token's keys and values into `tensors`, in place, at `column`."""
    return Cache([_ColumnWriter(*pair, column) for pair in zip(tensors[::2], tensors[1::2], strict=True)])


def tensors_of(cache: Any) -> State:
    return tuple(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


class _ColumnWriter(StaticLayer):
    keys: Tensor
    values: Tensor

    def __init__(self, keys: Tensor, values: Tensor, column: Tensor) -> None:
        self.keys, self.values, self.cumulative_length = keys, values, column
        self.max_cache_len, self.is_initialized = keys.shape[2], True

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        for held, new in ((self.keys, key_states), (self.values, value_states)):
            held.index_copy_(2, self.cumulative_length[None], new.to(held.dtype))
        return self.keys, self.values
