"""Timing one job against its peer."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import torch

from textenv.devices import resolve_device
from textenv.products import linear

Work = Callable[[], float]
"""Does a job once, and returns how many units of work that was."""


@dataclass(frozen=True)
class Conditions:
    """What the user chose."""

    device_name: str
    data: str

    @property
    def device(self) -> torch.device:
        return resolve_device(self.device_name)


@dataclass(frozen=True)
class Race:
    """One job done two ways. `operations` counts those of the matrix products that one unit cannot do without."""

    unit: str
    ours: Work
    peer_name: str
    peer: Work
    operations: float = 0.0


@dataclass(frozen=True)
class Result:
    """Units a second; our time over that of the `operations` at the best measured rate; and the process's memory."""

    unit: str
    ours: float
    peer_name: str
    peer: float
    over_floor: float
    peak_bytes: int


def measure(make: Callable[[Conditions], Race], conditions: Conditions, repeats: int) -> Result:
    """The medians of runs that take turns. Ours warms up first, so that the peak is not the peer's."""
    race, device = make(conditions), conditions.device
    race.ours()
    peak = _peak_bytes(device)
    race.peer()
    rounds = [(_rate(race.ours, device), _rate(race.peer, device)) for _ in range(repeats)]
    ours, peer = (median(rates) for rates in zip(*rounds, strict=True))
    over_floor = _product_rate(device) / (ours * race.operations) if race.operations else 0.0
    return Result(race.unit, ours, race.peer_name, peer, over_floor, peak)


def _rate(work: Work, device: torch.device) -> float:
    began = time.perf_counter()
    units = work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return units / (time.perf_counter() - began)


def _product_rate(device: torch.device) -> float:
    """Operations a second in a large float32 product, by the fastest route that we know."""
    size = 1024 if device.type == "cpu" else 8192
    matrix = torch.randn(size, size, device=device)
    return max(_rate(lambda: 2 * size * linear(matrix, matrix, None).numel(), device) for _ in range(20))


def _peak_bytes(device: torch.device) -> int:
    import resource

    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
