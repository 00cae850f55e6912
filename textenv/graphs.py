"""Replaying a decoding step as a CUDA graph, which launches all of its kernels in one call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from textenv.states import State


class Replayed:
    """A function from tensors to tensors that is recorded once for each set of shapes and constants.

    It must draw no random numbers and never wait for the device. Weights that it reads must be changed in place.
    """

    def __init__(self, function: Callable[..., State]) -> None:
        self._function = function
        self._graphs: dict[tuple[Any, ...], tuple[torch.cuda.CUDAGraph, State, State]] = {}

    def __call__(self, *inputs: Tensor, **constants: Any) -> State:
        key = (*((tensor.shape, tensor.dtype) for tensor in inputs), *constants.items())
        if key not in self._graphs:
            self._graphs[key] = self._record(tuple(tensor.clone() for tensor in inputs), constants)
        graph, fixed_inputs, fixed_outputs = self._graphs[key]
        torch._foreach_copy_(fixed_inputs, inputs)
        graph.replay()
        return tuple(tensor.clone() for tensor in fixed_outputs)

    def _record(self, inputs: State, constants: dict[str, Any]) -> tuple[torch.cuda.CUDAGraph, State, State]:
        """The first call, in which libraries set themselves up, must be on a side stream and not recorded."""
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._function(*inputs, **constants)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph):
            outputs = self._function(*inputs, **constants)
        return graph, inputs, outputs
