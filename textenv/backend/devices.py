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
