"""Linear layers that use oneDNN's matrix product on the CPUs where it beats PyTorch's default, MKL."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from textenv.backend.precision import emulates_bfloat16

_USE_ONEDNN = (
    all(hasattr(torch.ops.mkldnn, name) for name in ("_linear_pointwise", "_reorder_linear_weight"))
    and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    and "AMD" in getattr(torch.cpu, "get_capabilities", dict[str, str])().get("cpu_name", "AMD")  # Not in old PyTorch.
)
"""These private operators beat MKL on AMD: 2× with AVX-512, 6% with AVX2. A fixed rule, so seeded runs repeat."""
_MIN_MULTIPLICATIONS = 2**20
"""Below this many multiplications, oneDNN's overhead outweighs its speed."""
_MAX_ROWS_TO_PACK, _USES_BEFORE_PACKING = 96, 4
"""Packing a weight into oneDNN's layout makes small batches up to twice as fast, but costs several products."""

_View = tuple[object, ...]
Value = TypeVar("Value")


@dataclass
class _WeightCache:
    cast: dict[_View, Tensor] = field(default_factory=dict)
    packed: dict[_View, Tensor] = field(default_factory=dict)
    uses: Counter[_View] = field(default_factory=Counter)
    derived: dict[Hashable, Any] = field(default_factory=dict)


_CACHE: ContextVar[_WeightCache | None] = ContextVar("weight_cache", default=None)


@contextmanager
def cached_weights() -> Iterator[None]:
    """Let `linear` cache cast or packed copies of weights. No weight may change inside this context."""
    token = _CACHE.set(_CACHE.get() or _WeightCache())
    try:
        yield
    finally:
        _CACHE.reset(token)


def weights_are_fixed() -> bool:
    """Whether this is inside `cached_weights`, with no gradient and no graph being recorded."""
    return not torch.compiler.is_compiling() and not torch.is_grad_enabled() and _CACHE.get() is not None


def derived(key: Hashable, compute: Callable[[], Value]) -> Value:
    """`compute()`, which depends on weights alone. While `weights_are_fixed`, it is called once for each key."""
    if not weights_are_fixed() or (cache := _CACHE.get()) is None:
        return compute()
    if key not in cache.derived:
        cache.derived[key] = compute()
    return cache.derived[key]


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `functional.linear`, through oneDNN for large float32 products on the CPUs where that is faster."""
    if torch.compiler.is_compiling():
        return functional.linear(inputs, weight, bias)
    if emulates_bfloat16(inputs):
        with torch.autocast("cpu", enabled=False):
            bias = bias if bias is None else bias.float()
            return linear(inputs.float(), _cast(weight, torch.float32).float(), bias).bfloat16()
    if torch.is_autocast_enabled("cpu" if inputs.is_cpu else "cuda"):
        return functional.linear(inputs, _cast(weight, torch.bfloat16), bias)
    large = inputs.numel() * weight.shape[0] >= _MIN_MULTIPLICATIONS
    if not (large and inputs.is_cpu and _USE_ONEDNN and weight.dtype == torch.float32):
        return functional.linear(inputs, weight, bias)
    rows = inputs.reshape(-1, inputs.shape[-1])
    if torch.is_grad_enabled():
        outputs = _Product.apply(rows, weight, bias)
    else:
        outputs = _product(rows, _packed(weight) if len(rows) <= _MAX_ROWS_TO_PACK else weight, bias)
    return outputs.view(*inputs.shape[:-1], -1)


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """(N, in) rows and an (out, in) weight → (N, out), by the operator that `torch.compile` uses. No gradient."""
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
    """Cast a weight once and cache it. Autocast would cast a weight that needs no gradient again at every token."""
    cache = _CACHE.get()
    if cache is None or weight.dtype == dtype or (weight.requires_grad and torch.is_grad_enabled()):
        return weight
    if (view := _view(weight)) not in cache.cast:
        cache.cast[view] = weight.detach().to(dtype)
    return cache.cast[view]


def _packed(weight: Tensor) -> Tensor:
    if (cache := _CACHE.get()) is None:
        return weight
    cache.uses[view := _view(weight)] += 1
    if cache.uses[view] == _USES_BEFORE_PACKING:
        cache.packed[view] = torch.ops.mkldnn._reorder_linear_weight(weight, _MAX_ROWS_TO_PACK)
    return cache.packed.get(view, weight)


def _view(weight: Tensor) -> _View:
    """Return a weight's cache key. A slice or transpose is a new object each time, so use its base and layout."""
    return weight if weight._base is None else weight._base, weight.shape, weight.stride(), weight.storage_offset()


class Linear(nn.Linear):
    """An `nn.Linear` that computes with `linear`."""

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


class TransposedLinear(nn.Module):
    """A linear layer whose weight has shape (inputs, outputs), like GPT-2's `Conv1D`."""

    weight: Tensor
    bias: Tensor

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight.T, self.bias)
