"""CUDA graphs, which launch all the kernels of a function in one call. `torch.compile` records and replays them."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

Result = TypeVar("Result")


def replay(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` as a graph. It must not use a generator or synchronise with the host.

    The next replay writes over this one's results, so they are copied, except for arguments that are handed back.
    """
    torch.compiler.cudagraph_mark_step_begin()
    given = {id(leaf) for leaf in tree_leaves(arguments)}
    with torch._dynamo.config.patch(allow_rnn=True):  # Or it stops at an `nn.LSTM`, even to read its weights.
        results = _compiled(function)(*arguments)
    return tree_map_only(Tensor, lambda result: result if id(result) in given else result.clone(), results)


@cache
def _compiled(function: Callable[..., Result]) -> Callable[..., Result]:
    return torch.compile(function, mode="reduce-overhead")
