"""Seeding that depends only on a seed and a step, so a run repeats and resumes without saving RNG state."""

import secrets
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from textenv.backend import distributed


def derive_seed(*keys: int | str) -> int:
    """Derive one seed from keys such as (the run's seed, the phase, the step)."""
    return zlib.crc32("/".join(map(str, keys)).encode())


def seed_or_random(seed: int | None) -> int:
    return distributed.gathered(secrets.randbits(31))[0] if seed is None else int(seed)


@contextmanager
def seeded(*keys: int | str) -> Iterator[None]:
    """Seed PyTorch's global RNGs from `keys`, and restore their state on exit."""
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with torch.random.fork_rng(gpus):
        seed = derive_seed(*keys)
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        yield


def seeded_per_process(*keys: int | str) -> AbstractContextManager[None]:
    """Like `seeded`, with a different seed on each rank."""
    return seeded(*keys, *distributed.own())
