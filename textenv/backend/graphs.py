"""CUDA graphs, which launch all the kernels of a function in one call."""

import gc
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

Result = TypeVar("Result")
_GRAPHS_KEPT = 8


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any


class Replayer:
    """Runs functions as CUDA graphs. Each is captured once for each set of shapes and other arguments.

    Arguments and results may be nested tuples. A function must not use an RNG or synchronise with the host,
    and the weights that it reads must keep their memory addresses.
    """

    def __init__(self) -> None:
        self._recordings: dict[tuple[Any, ...], _Recording] = {}

    def __call__(self, function: Callable[..., Result], *arguments: Any, reading: tuple[int, ...] = ()) -> Result:
        """Call `function`. `reading` is the `weight_places` of its networks: if they move, it is captured again."""
        leaves = tree_leaves(arguments)
        key = function, reading, *((leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        recording = self._recordings.pop(key) if key in self._recordings else _record(function, arguments)
        graph, inputs, outputs = self._recordings[key] = recording
        if len(self._recordings) > _GRAPHS_KEPT:
            del self._recordings[next(iter(self._recordings))]
        torch._foreach_copy_(inputs, _tensors(leaves))
        graph.replay()
        return tree_map_only(Tensor, torch.clone, outputs)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy of a network has other weights, so it starts with no recordings."""
        return type(self), ()


def weight_places(things: Iterable[object]) -> tuple[int, ...]:
    """Return the memory addresses of the weights of any networks among `things`."""
    return tuple(weight.data_ptr() for thing in things if isinstance(thing, nn.Module) for weight in thing.parameters())


def _record(function: Callable[..., Any], arguments: tuple[Any, ...]) -> _Recording:
    """Capture a graph, after the warm-up call on a side stream that CUDA requires."""
    arguments = tree_map_only(Tensor, lambda tensor: tensor.clone(memory_format=torch.contiguous_format), arguments)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function(*arguments)
    torch.cuda.current_stream().wait_stream(stream)
    gc.collect()  # A graph that was freed during the recording would spoil it.
    with torch.cuda.graph(graph):
        outputs = function(*arguments)
    return _Recording(graph, _tensors(tree_leaves(arguments)), outputs)


def _tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]
