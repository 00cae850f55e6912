"""Which continuations go on. Every function takes a row for each of G outputs, with −∞ where there is no candidate."""

import torch
from torch import Tensor

from textenv.policies.sampling import draw, uniforms

UNSCORED = -1e9
"""The score of a text that the reward cannot score, which is chosen last."""
_TIE = 1e-5
"""Returns that differ by less than this share of their size differ by rounding."""
_LEVEL_STEP = 1e-3
_LOWEST_EFFECTIVE_SHARE = 0.5


def merits(scores: Tensor, likelihoods: Tensor, weight: float) -> Tensor:
    """(G, M) score + `weight` × likelihood, each standardised in its row so that the reward's scale does not matter."""
    counted = scores > UNSCORED / 2
    return torch.where(counted, _standardised(scores, counted) + weight * _standardised(likelihoods, counted), scores)


def ranks(keys: Tensor, merit: Tensor) -> Tensor:
    """(G, M) how many candidates with the same key are better, or equal and earlier."""
    by_merit = merit.argsort(dim=1, descending=True, stable=True)
    keys, by_key = keys.gather(1, by_merit).sort(dim=1, stable=True)
    places = torch.arange(keys.shape[1], device=keys.device)
    firsts = (places * (keys != keys.roll(1, 1))).cummax(1).values
    return torch.empty_like(keys).scatter_(1, by_merit.gather(1, by_key), places - firsts)


def fittest(merit: Tensor, levels: Tensor, outdone: Tensor, count: int) -> Tensor:
    """(G, count) the columns that go on: the best of each level, then the second best of each, and so on.

    That is dynamic beam allocation (Post and Vilar 2018). Without it, texts that take all their keywords at once would
    crowd out those that wait for a place where they fit. Candidates that are `outdone` come after all others.
    """
    last = outdone | (merit < UNSCORED / 2)
    turns = ranks((levels / _LEVEL_STEP).round().long(), merit.masked_fill(last, -torch.inf))
    by_merit = merit.argsort(dim=1, descending=True, stable=True)
    by_turn = turns.masked_fill(last, merit.shape[1]).gather(1, by_merit).argsort(dim=1, stable=True)
    return by_merit.gather(1, by_turn[:, :count])


def best_text(returns: Tensor, likelihoods: Tensor) -> Tensor:
    """(G, 1) the column of the highest return and, among equals, the likeliest."""
    top = returns.amax(1, keepdim=True)
    return likelihoods.where(returns >= top - _TIE * top.abs(), -torch.inf).argmax(1, keepdim=True)


def resample(log_weights: Tensor, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
    """One step of sequential Monte Carlo: (G, N, K) log-weights → (G, N) columns among N × K, and their log-weights.

    Each particle draws one of its own continuations, and takes their total weight. Where the effective sample size
    is then below N / 2, the particles are drawn from all continuations by systematic resampling.
    """
    outputs, particles, count = log_weights.shape
    slots, totals = torch.arange(particles, device=log_weights.device), log_weights.logsumexp(2)
    own = draw(log_weights.log_softmax(2).flatten(0, 1), 1.0, generator).view_as(totals) + count * slots
    cdf = log_weights.flatten(1).softmax(1).nan_to_num().cumsum(1)
    points = (slots + uniforms(generator, slots.device, outputs)[:, :1].double()) / particles * cdf[:, -1:]
    shared = torch.searchsorted(cdf, points)
    degenerate = 1 / totals.softmax(1).square().sum(1, keepdim=True) < _LOWEST_EFFECTIVE_SHARE * particles
    return torch.where(degenerate, shared, own), totals.masked_fill(degenerate, 0.0)


def _standardised(values: Tensor, counted: Tensor) -> Tensor:
    values, count = values.where(counted, 0.0), counted.sum(1, keepdim=True)
    deviations = (values - values.sum(1, keepdim=True) / count) * counted
    spread = (deviations.square().sum(1, keepdim=True) / count).sqrt()
    return deviations / (spread + 10 * _TIE * values.abs().amax(1, keepdim=True)).clamp(min=1e-30)
