"""The one loop that turns a policy into text."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import cast
from weakref import WeakKeyDictionary, proxy

import torch
from torch import Tensor

from textenv.episodes import Episodes
from textenv.errors import require
from textenv.graphs import Replayed
from textenv.networks.policy import ROWS_PER_PROJECTION, Policy
from textenv.precision import unchanging_weights
from textenv.states import State, advance_ragged, take_rows

_STEPS_BETWEEN_SYNCS = 8
_GRAPHS = WeakKeyDictionary[Policy, Replayed]()


def generate(
    policy: Policy,
    prompts: Sequence[str],
    max_length: int,
    *,
    temperature: float = 1.0,
    generator: torch.Generator | None = None,
) -> Episodes:
    """One episode for each prompt, any number of them. An empty prompt starts from nothing."""
    require(prompts, "Ask for one text or more.")
    return complete(policy, Episodes.from_prompts(policy.vocabulary, prompts, max_length), temperature, generator)


@unchanging_weights()
def complete(
    policy: Policy, start: Episodes, temperature: float = 1.0, generator: torch.Generator | None = None
) -> Episodes:
    """Finish any number of episodes, a batch at a time."""
    policy.check_episodes(start)

    def finish(batch: Episodes) -> Episodes:
        tokens, state = read(policy, batch, policy.prior(len(batch), generator) * (temperature > 0))
        return decode(policy, batch, tokens, state, temperature=temperature, generator=generator)

    return in_batches(finish, start, policy.episodes_per_batch, policy.device)


def in_batches(finish: Callable[[Episodes], Episodes], start: Episodes, size: int, device: torch.device) -> Episodes:
    """`finish` on batches of `size`, or more on a GPU. Sources of like length go together, and so end together."""
    keys = torch.zeros(len(start)) if start.sources is None else start.source_lengths
    order = keys.cpu().argsort(stable=True)
    batches = order.split(size if device.type == "cpu" else 4 * size)
    return Episodes.join([finish(start[rows].to(device)) for rows in batches])[order.argsort()]


@torch.no_grad()
@unchanging_weights()
def decode(
    policy: Policy,
    start: Episodes,
    tokens: Tensor,
    state: State,
    *,
    steps: int | None = None,
    forced: Tensor | None = None,
    temperature: float = 1.0,
    generator: torch.Generator | None = None,
) -> Episodes:
    """Write each row of `start` on until its end token, its last column or `steps` tokens (equations 2, 3 and 6).

    `tokens` and `state` are what `read` gives for `start`. Where `forced`, shaped like `start.ids`, holds a token
    and not padding, that token is written.

    Finished rows are dropped from the batch: at every step on a CPU, and now and then where asking means a wait.
    """
    eos_id = policy.vocabulary.eos_id
    ids, lengths = start.ids.clone(), start.lengths.clone()
    rows = torch.arange(len(start), device=start.device)
    positions, live = start.lengths, ~start.ended
    for step in range(1, (start.width if steps is None else steps) + 1):
        tokens, state = next_tokens(policy, tokens, state, temperature, generator)
        columns = positions.clamp(max=start.width - 1)
        if forced is not None:
            tokens = torch.where(forced[rows, columns] == policy.vocabulary.pad_id, tokens, forced[rows, columns])
        ids[rows, columns] = torch.where(live, tokens, ids[rows, columns])
        positions = positions + live
        lengths[rows] = positions
        live = live & (tokens != eos_id) & (positions < start.width)
        if live.is_cpu or step % _STEPS_BETWEEN_SYNCS == 0:
            going = torch.nonzero(live)[:, 0]
            if not len(going):
                break
            if len(going) < len(rows) - policy.caches * len(rows) // 8 and not policy.graphs:
                rows, positions, live, tokens, *rest = take_rows((rows, positions, live, tokens, *state), going)
                state = tuple(rest)
    return replace(start, ids=ids, lengths=lengths)


@torch.no_grad()
def read(policy: Policy, episodes: Episodes, latent: Tensor) -> tuple[Tensor, State]:
    """Catch up with `episodes`: each row's newest token, (B,), and the policy's state just before it."""
    inputs = policy.inputs(episodes.ids)
    state = advance_ragged(
        policy.begin(episodes, latent),
        episodes.lengths,
        lambda rows, length, part: policy(inputs[rows, :length], part)[1],
    )
    return inputs.gather(1, episodes.lengths[:, None])[:, 0], state


def next_tokens(
    policy: Policy, tokens: Tensor, state: State, temperature: float, generator: torch.Generator | None
) -> tuple[Tensor, State]:
    """Feed each row its newest token, (B,), and choose the one after. Temperature 0 takes the likeliest."""
    if tokens.is_cpu:
        hidden, state = policy(tokens[:, None], state)
        parts = hidden[:, 0].split(ROWS_PER_PROJECTION)
        return torch.cat([draw(policy.logits(part), temperature, generator) for part in parts])[:, 0], state
    step: Callable[..., State] = partial(_step_on_device, cast(Policy, proxy(policy)))
    if policy.graphs and tokens.is_cuda and not policy.caches:
        step = _GRAPHS.setdefault(policy, Replayed(step))
    chosen, *after = step(_uniform(len(tokens), 1, generator, tokens.device), tokens, *state, temperature=temperature)
    return chosen, tuple(after)


def _step_on_device(policy: Policy, uniform: Tensor, tokens: Tensor, *state: Tensor, temperature: float) -> State:
    hidden, after = policy(tokens[:, None], state)
    return draw(policy.logits(hidden[:, 0]), temperature, uniform)[:, 0], *after


def draw(
    logits: Tensor, temperature: float = 1.0, generator: torch.Generator | Tensor | None = None, count: int = 1
) -> Tensor:
    """(B, V) → (B, count): tokens from each row's softmax, with replacement.

    It picks one of √V blocks, then a token in that block. That takes two random numbers a token, where
    `torch.multinomial` takes V. `generator` may be those numbers themselves.
    """
    require(0 <= temperature < math.inf, f"The temperature is 0 or more, not {temperature}.")
    if temperature < 1e-6:
        return logits.argmax(-1, keepdim=True).expand(-1, count)
    logits = logits.float()
    probabilities = (logits if temperature == 1 else logits / temperature).softmax(-1)
    rows, size = logits.shape
    block = 16 * math.ceil(math.sqrt(size) / 16)
    whole = size - size % block
    masses = probabilities[:, :whole].unflatten(1, (whole // block, block)).sum(-1)
    masses = torch.cat([masses, probabilities[:, whole:].sum(-1, keepdim=True)], dim=1)
    uniform = generator if isinstance(generator, Tensor) else _uniform(rows, count, generator, logits.device)
    first = invert_cdf(masses[:, None], uniform[0]) * block
    candidates = first[..., None] + torch.arange(block, device=logits.device)
    weights = probabilities.gather(1, candidates.clamp(max=size - 1).flatten(1)).view_as(candidates)
    return first + invert_cdf(weights * (candidates < size), uniform[1])


def _uniform(rows: int, count: int, generator: torch.Generator | None, device: torch.device) -> Tensor:
    return 1 - torch.rand(2, rows, count, 1, generator=generator, device=device)


def invert_cdf(weights: Tensor, uniform: Tensor) -> Tensor:
    """(..., N) weights and (..., 1) numbers in (0, 1] → (...) columns. Rounding never picks a column of weight 0."""
    cdf = weights.cumsum(-1) * weights.sign()
    return (cdf >= uniform * cdf.amax(-1, keepdim=True)).max(-1).indices
