"""Mixed precision. Weights, gradients and rewards are always float32."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn

from textenv.errors import require

Precision = Literal["auto", "float32", "bfloat16"]
_MIN_PARAMETERS = 1_000_000
"""In a smaller network, casting to bfloat16 costs more time than the faster matrix products save."""
CPU_HAS_BFLOAT16_KERNELS = bool(
    torch.backends.mkldnn.is_available()
    and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    and torch.backends.cpu.get_cpu_capability() != "AVX2"
)
"""Without them, as with only AVX2, PyTorch's bfloat16 LSTM raises an error and its matrix products are very slow."""


def resolve_precision(precision: Precision, network: nn.Module) -> Precision:
    """Resolve `"auto"`: it is bfloat16 for a large network on a device that has instructions for it."""
    require(precision in get_args(Precision), f"precision is one of {get_args(Precision)}, not {precision!r}.")
    if precision != "auto":
        return precision
    weights = list(network.parameters())
    large = sum(weight.numel() for weight in weights) >= _MIN_PARAMETERS
    return "bfloat16" if large and _has_bfloat16(weights[0].device) else "float32"


def autocast(precision: Precision, device: torch.device) -> torch.autocast:
    """Return the autocast context that runs matrix products in `precision`."""
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", torch.bfloat16, enabled=precision == "bfloat16")


def emulates_bfloat16(inputs: Tensor) -> bool:
    """Whether autocast asks for bfloat16 on a CPU that has no kernels for it, so a layer must compute in float32."""
    return not CPU_HAS_BFLOAT16_KERNELS and inputs.is_cpu and torch.is_autocast_enabled("cpu")


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and CPU_HAS_BFLOAT16_KERNELS and torch.cpu._is_avx512_bf16_supported()
