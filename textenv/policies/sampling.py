"""Sampling tokens from logits."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from textenv.backend.graphs import replay
from textenv.errors import InputError

_MOST_IN_ONE_LEVEL = 2**13


def draw(
    logits: Tensor,
    temperature: float = 1.0,
    generator: torch.Generator | None = None,
    count: int = 1,
    top_p: float = 1.0,
    *,
    as_graph: bool = False,
    overwrite: bool = False,
    keep: Callable[[Tensor, Tensor], None] | None = None,
) -> Tensor:
    """(B, V) → (B, count): tokens from each row's softmax, with replacement. Temperature 0 takes the likeliest.

    At any other temperature, `keep` is handed the probabilities and the tokens. `overwrite` lets the probabilities take
    the logits' memory: on a CPU, fresh pages for them cost more than the softmax does.
    """
    if not 0 <= temperature < math.inf:
        raise InputError(f"The temperature is 0 or more, not {temperature}.")
    if temperature < 1e-6:
        return logits.argmax(-1, keepdim=True).expand(-1, count)
    arguments = logits, temperature, uniforms(generator, logits.device, logits.shape[0], count), top_p
    return replay(_sample, *arguments) if as_graph and not keep else _sample(*arguments, overwrite, keep)


def _sample(
    logits: Tensor,
    temperature: float,
    uniform: Tensor,
    top_p: float,
    overwrite: bool = False,
    keep: Callable[[Tensor, Tensor], None] | None = None,
) -> Tensor:
    logits = logits.float() if temperature == 1 else logits.float() / temperature
    probabilities = torch.softmax(logits, -1, out=logits if overwrite else None)
    tokens = _pick(probabilities if top_p == 1 else nucleus(probabilities, top_p), uniform)
    if keep:
        keep(probabilities, tokens)
    return tokens


def _pick(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Pick one of √V blocks, then a token in it. That takes two random numbers, where `torch.multinomial` takes V."""
    (rows, count, _), size = uniform.shape, probabilities.shape[1]
    if rows * count * size <= _MOST_IN_ONE_LEVEL:
        return invert_cdf(probabilities[:, None], uniform[..., :1])
    block = 16 * math.ceil(math.sqrt(size) / 16)
    whole = size - size % block
    masses = probabilities[:, :whole].unflatten(1, (whole // block, block)).sum(-1)
    masses = torch.cat([masses, probabilities[:, whole:].sum(-1, keepdim=True)], dim=1)
    first = invert_cdf(masses[:, None], uniform[..., :1]) * block
    candidates = first[..., None] + torch.arange(block, device=first.device)
    weights = probabilities.gather(1, candidates.clamp(max=size - 1).flatten(1)).view_as(candidates)
    return first + invert_cdf(weights * (candidates < size), uniform[..., 1:])


def nucleus(probabilities: Tensor, top_p: float) -> Tensor:
    """(B, V) with 0 outside the fewest likeliest tokens whose probabilities reach `top_p` (Holtzman et al. 2020)."""
    if not 0 < top_p <= 1:
        raise InputError(f"top_p is above 0 and at most 1, not {top_p}.")
    ranked = probabilities.sort(-1, descending=True).values
    last = (ranked.cumsum(-1) < top_p).sum(-1, keepdim=True).clamp(max=ranked.shape[-1] - 1)
    return probabilities * (probabilities >= ranked.gather(-1, last))


def uniforms(generator: torch.Generator | None, device: torch.device, *shape: int) -> Tensor:
    """(*shape, 2): the two numbers in (0, 1] that each draw takes."""
    return 1 - torch.rand(*shape, 2, generator=generator, device=device)


def invert_cdf(weights: Tensor, uniform: Tensor) -> Tensor:
    """(..., N) weights and (..., 1) numbers in (0, 1] → (...) columns. Rounding never picks a column of weight 0.

    A row of NaN, in which every token was forbidden, gives column 0.
    """
    cdf = weights.cumsum(-1)
    if weights.is_cpu and weights.shape[:-1] == uniform.shape[:-1]:  # Summed in order, it never rises at a 0.
        return torch.searchsorted(cdf, uniform * cdf[..., -1:]).squeeze(-1) % cdf.shape[-1]
    cdf = cdf * weights.sign()
    return (cdf >= uniform * cdf.amax(-1, keepdim=True)).max(-1).indices
