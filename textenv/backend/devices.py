"""Choosing the PyTorch device."""

import torch

from textenv.errors import InputError, require


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the named device. `"auto"` is CUDA when there is one, else the CPU."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(device)
    except RuntimeError:
        raise InputError(f"{device!r} is not a device: use 'auto', 'cpu', 'cuda' or 'cuda:N'.") from None
    require(device.type != "cuda" or torch.cuda.is_available(), "PyTorch finds no CUDA device here: use 'cpu'.")
    return device


def rows_to_compute(needed: torch.Tensor) -> torch.Tensor:
    """The rows where `needed` is true. On a GPU it is all rows, since finding out would synchronise the host."""
    return torch.nonzero(needed)[:, 0] if needed.is_cpu else torch.arange(len(needed), device=needed.device)
