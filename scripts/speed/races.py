"""Timing one job against its peer: another implementation of the same work."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import torch

from textenv.backend.devices import resolve_device
from textenv.backend.linear import linear
from textenv.scripts.speed.machine import peak_bytes

Work = Callable[[], float]
"""Does a job once, and returns how many units of work that was."""
_SECONDS_WITHOUT_WARM_UP = 3.0
"""A job that takes this long spends too little of it on setting up to need an untimed first run."""


@dataclass(frozen=True)
class Conditions:
    """The command-line options that jobs depend on."""

    device_name: str
    data: str

    @property
    def device(self) -> torch.device:
        return resolve_device(self.device_name)


@dataclass(frozen=True)
class Race:
    """One job, done by textenv and by a peer. `operations` is the minimum matrix-product FLOPs per unit of work."""

    unit: str
    ours: Work
    peer_name: str
    peer: Work
    operations: float = 0.0


@dataclass(frozen=True)
class Result:
    """Each side's units per second; our time over the minimum FLOPs' time at peak FLOP/s; and peak memory."""

    unit: str
    ours: float
    peer_name: str
    peer: float
    over_floor: float
    peak_bytes: int | None


def measure(make: Callable[[Conditions], Race], conditions: Conditions, repeats: int) -> Result:
    """Take the median rates of alternating runs. Ours runs first, so that peak memory excludes the peer's."""
    race, device = make(conditions), conditions.device
    our_rates = _warm_up(race.ours, device)
    peak = peak_bytes(device)
    peer_rates = _warm_up(race.peer, device)
    for _ in range(repeats):
        for work, rates in ((race.ours, our_rates), (race.peer, peer_rates)):
            if len(rates) < repeats:
                rates.append(_rate(work, device))
    ours, peer = median(our_rates), median(peer_rates)
    over_floor = _product_rate(device) / (ours * race.operations) if race.operations else 0.0
    return Result(race.unit, ours, race.peer_name, peer, over_floor, peak)


def _warm_up(work: Work, device: torch.device) -> list[float]:
    """Run a job for the first time. Its rate counts only if it was long, and on a CPU: a GPU is slow to set up."""
    began = time.perf_counter()
    rate = _rate(work, device)
    return [rate] if device.type == "cpu" and time.perf_counter() - began >= _SECONDS_WITHOUT_WARM_UP else []


def _rate(work: Work, device: torch.device) -> float:
    began = time.perf_counter()
    units = work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return units / (time.perf_counter() - began)


def _product_rate(device: torch.device) -> float:
    """Measure peak FLOP/s on a large float32 matrix product."""
    size = 1024 if device.type == "cpu" else 8192
    matrix = torch.randn(size, size, device=device)
    return max(_rate(lambda: 2 * size * linear(matrix, matrix, None).numel(), device) for _ in range(20))
