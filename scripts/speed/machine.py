"""What the timings were taken on, and how much memory they took."""

import platform
import re
import sys
from pathlib import Path

import torch


def describe_machine(device: torch.device) -> str:
    """The processor or the card, the number of threads and PyTorch's version."""
    hardware = f"{_processor_name()} ({torch.backends.cpu.get_cpu_capability()})"
    if device.type == "cuda":
        hardware = f"{torch.cuda.get_device_name(device)}, {hardware}"
    return f"{hardware}, {torch.get_num_threads()} thread(s), PyTorch {torch.__version__}"


def peak_bytes(device: torch.device) -> int | None:
    """The most memory that this process has held on `device`, or None on a CPU under Windows."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _processor_name() -> str:
    listing = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.+)", listing.read_text(), re.MULTILINE) if listing.exists() else None
    return found[1].strip() if found else platform.processor() or platform.machine()
