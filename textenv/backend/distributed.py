"""Training in several processes under `torchrun`. In one process, everything here does nothing.

Every process holds the same weights and takes its share of each batch, so an update is the one that a single process
would take on the whole batch.
"""

import atexit
import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch import Tensor, nn

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")
_ALONE = ContextVar("alone", default=False)
_REDUCERS = WeakKeyDictionary[torch.optim.Optimizer, nn.Module]()


def join(device: torch.device) -> torch.device:
    """Join the other processes, if `torchrun` started this one. Returns this process's device of that type."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return device
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        if device.type != "cuda":  # Leaving NCCL waits for the others, so a process that failed would hang the job.
            atexit.register(leave)
    return device


def leave() -> None:
    """Free the DDP wrappers before the process group, or their threads abort Python as it shuts down."""
    if dist.is_available() and dist.is_initialized():
        _REDUCERS.clear()
        gc.collect()
        dist.destroy_process_group()


def size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() and not _ALONE.get() else 1


def rank() -> int:
    return dist.get_rank() if size() > 1 else 0


def own() -> tuple[int, ...]:
    """Return extra seed keys that differ by rank. Rank 0 has none, so it matches a single-process run."""
    return (rank(),) if rank() else ()


@contextmanager
def alone() -> Iterator[None]:
    """Inside this context, behave as a single process: `size()` is 1 and nothing is communicated."""
    token = _ALONE.set(True)
    try:
        yield
    finally:
        _ALONE.reset(token)


def main_process_only(write: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Decorate `write` so that only rank 0 calls it, while the other processes wait."""

    @wraps(write)
    def once(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
        gathered(None)
        if not rank():
            with alone():
                write(*arguments, **keywords)
        gathered(None)

    return once


def gathered(value: Value) -> list[Value]:
    """All-gather `value`, in rank order. Tensors in it should be on the CPU."""
    values = [value] * size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def concatenated(rows: Tensor) -> Tensor:
    """Concatenate every process's `rows`, in rank order."""
    return rows if size() == 1 else torch.cat(gathered(rows.cpu())).to(rows.device)


def mean(tensor: Tensor) -> Tensor:
    if size() > 1:
        dist.all_reduce(tensor := tensor / size())
    return tensor


def mean_metrics(metrics: dict[str, float]) -> dict[str, float]:
    everyone = gathered(metrics)
    return {name: sum(each[name] for each in everyone) / len(everyone) for name in metrics}


def share(rows: Tensor) -> tuple[Tensor, float]:
    """Return this rank's shard of a batch and its loss weight. An empty shard becomes one row of weight 0."""
    mine = rows[rank() :: size()]
    return mine if len(mine) else rows[:1], len(mine) * size() / len(rows)


def synchronized(loss: Tensor, optimizer: torch.optim.Optimizer) -> Tensor:
    """Wrap `loss` so that its backward pass averages the optimizer's gradients over the processes."""
    if size() == 1:
        return loss
    if optimizer not in _REDUCERS:
        weights = _PassThrough(weight for group in optimizer.param_groups for weight in group["params"])
        _REDUCERS[optimizer] = nn.parallel.DistributedDataParallel(
            weights, init_sync=False, find_unused_parameters=True
        )
    return _REDUCERS[optimizer](loss)


class _PassThrough(nn.Module):
    """A loss may come from several calls of several networks, so DistributedDataParallel is shown only the result."""

    def __init__(self, weights: Iterator[nn.Parameter]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weights)

    def forward(self, loss: Tensor) -> Tensor:
        return loss
