"""The matrix product of a linear layer, by the fastest route that PyTorch has."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from textenv.backend.precision import emulates_bfloat16

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
_FEWEST_MULTIPLICATIONS = 2**20
"""A smaller product does not repay oneDNN's set-up."""
_MOST_ROWS_TO_PACK_FOR, _USES_BEFORE_PACKING = 96, 4
"""Packing a weight makes a product with few rows up to twice as fast, and costs as much as several of them."""

_View = tuple[object, ...]


@dataclass
class _Converted:
    cast: dict[_View, Tensor] = field(default_factory=dict)
    packed: dict[_View, Tensor] = field(default_factory=dict)
    uses: Counter[_View] = field(default_factory=Counter)


_CONVERTED: ContextVar[_Converted | None] = ContextVar("converted", default=None)


@contextmanager
def cached_weights() -> Iterator[None]:
    """A promise that no weight changes in here, so that `linear` may keep a copy of each in a faster form."""
    token = _CONVERTED.set(_CONVERTED.get() or _Converted())
    try:
        yield
    finally:
        _CONVERTED.reset(token)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`functional.linear`, through oneDNN on a CPU.

    PyTorch would give a float32 product to MKL, which does not use AVX-512 on AMD processors.
    """
    if emulates_bfloat16(inputs):
        with torch.autocast("cpu", enabled=False):
            bias = bias if bias is None else bias.float()
            return linear(inputs.float(), _cast(weight, torch.float32).float(), bias).bfloat16()
    if torch.is_autocast_enabled("cpu" if inputs.is_cpu else "cuda"):
        return functional.linear(inputs, _cast(weight, torch.bfloat16), bias)
    large = inputs.numel() * weight.shape[0] >= _FEWEST_MULTIPLICATIONS
    if not (large and inputs.is_cpu and _HAS_ONEDNN and weight.dtype == torch.float32):
        return functional.linear(inputs, weight, bias)
    rows = inputs.reshape(-1, inputs.shape[-1])
    if torch.is_grad_enabled():
        outputs = _Product.apply(rows, weight, bias)
    else:
        outputs = _product(rows, _packed(weight) if len(rows) <= _MOST_ROWS_TO_PACK_FOR else weight, bias)
    return outputs.view(*inputs.shape[:-1], -1)


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """(N, width) and (M, width) → (N, M). It is the operator that `torch.compile` uses, and has no gradient."""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias if bias is None else bias.contiguous(), "none", [], "")


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows, weight)
        return _product(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), (for_rows, for_weight, for_bias) = context.saved_tensors, context.needs_input_grad
        gradient = gradient.contiguous()
        return (
            _Product.apply(gradient, weight.T, None) if for_rows else None,
            _Product.apply(rows.T, gradient.T, None).T if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )


def _cast(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """Autocast would convert a weight that takes no gradient again at every token."""
    known = _CONVERTED.get()
    if known is None or weight.dtype == dtype or (weight.requires_grad and torch.is_grad_enabled()):
        return weight
    if (view := _view(weight)) not in known.cast:
        known.cast[view] = weight.detach().to(dtype)
    return known.cast[view]


def _packed(weight: Tensor) -> Tensor:
    if (known := _CONVERTED.get()) is None:
        return weight
    known.uses[view := _view(weight)] += 1
    if known.uses[view] == _USES_BEFORE_PACKING:
        known.packed[view] = torch.ops.mkldnn._reorder_linear_weight(weight, _MOST_ROWS_TO_PACK_FOR)
    return known.packed.get(view, weight)


def _view(weight: Tensor) -> _View:
    """A slice or a transpose is a new object each time, so it is known by its owner and its place in that."""
    return weight if weight._base is None else weight._base, weight.shape, weight.stride(), weight.storage_offset()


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
