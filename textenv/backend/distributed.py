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
    """Join the other processes, if `torchrun` started this one. Returns its own device of that type."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return device
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(_leave)
    return device


def _leave() -> None:
    """A reducer that outlived the group would keep its threads running while Python shuts down, which aborts."""
    _REDUCERS.clear()
    gc.collect()
    dist.destroy_process_group()


def size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() and not _ALONE.get() else 1


def rank() -> int:
    return dist.get_rank() if size() > 1 else 0


def own() -> tuple[int, ...]:
    """Keys that make a seed this process's own. The first process has none, like a single one."""
    return (rank(),) if rank() else ()


@contextmanager
def alone() -> Iterator[None]:
    """Work in here is this process's own, as if there were no others."""
    token = _ALONE.set(True)
    try:
        yield
    finally:
        _ALONE.reset(token)


def main_process_only(write: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Only the first process calls `write`. The others wait until it has."""

    @wraps(write)
    def once(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
        gathered(None)
        if not rank():
            with alone():
                write(*arguments, **keywords)
        gathered(None)

    return once


def gathered(value: Value) -> list[Value]:
    """Every process's `value`, in order. Tensors in it should be on the CPU."""
    values = [value] * size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def concatenated(rows: Tensor) -> Tensor:
    """The rows of every process, in order."""
    return rows if size() == 1 else torch.cat(gathered(rows.cpu())).to(rows.device)


def mean(tensor: Tensor) -> Tensor:
    if size() > 1:
        dist.all_reduce(tensor := tensor / size())
    return tensor


def mean_metrics(metrics: dict[str, float]) -> dict[str, float]:
    everyone = gathered(metrics)
    return {name: sum(each[name] for each in everyone) / len(everyone) for name in metrics}


def share(rows: Tensor) -> tuple[Tensor, float]:
    """This process's rows of a batch, and the weight of their mean loss. If it has none, it gets one of weight 0."""
    mine = rows[rank() :: size()]
    return mine if len(mine) else rows[:1], len(mine) * size() / len(rows)


def synchronized(loss: Tensor, optimizer: torch.optim.Optimizer) -> Tensor:
    """`loss`, whose backward pass now averages the gradients of the optimizer's weights over the processes."""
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
