"""The one loop that turns a policy into text."""

from collections.abc import Callable, Sequence
from typing import Protocol, Self

import torch
from torch import Tensor

from textenv.backend.graphs import replay
from textenv.backend.linear import cached_weights
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.policies import Policy
from textenv.policies.draws import Recorder
from textenv.policies.sampling import draw
from textenv.states import State, take_rows

STEPS_BETWEEN_SYNCS = 8
"""Asking a GPU which rows have finished is a host synchronisation, so that is done only this often."""


class Constraint(Protocol):
    """Which tokens may come next in each of B episodes. `plugins.stepping.DenseStates` is one, and has the details.

    `allowed` gives a mask or, as `plugins.guidance.Guidance` does, floats to add to the logits.
    """

    def __getitem__(self, rows: Tensor) -> Self: ...

    def extended(self, tokens: Tensor) -> Self: ...

    def allowed(self, special: Tensor) -> Tensor: ...

    def check(self, stuck: Tensor, episodes: Episodes) -> None: ...


def generate(
    policy: Policy,
    prompts: Sequence[str],
    max_length: int,
    *,
    temperature: float = 1.0,
    generator: torch.Generator | None = None,
) -> Episodes:
    """One episode for each prompt, any number of them. An empty prompt is unconditional."""
    require(prompts, "Ask for one text or more.")
    return complete(policy, Episodes.from_prompts(policy.vocabulary, prompts, max_length), temperature, generator)


@torch.no_grad()
@cached_weights()
def complete(
    policy: Policy,
    start: Episodes,
    temperature: float = 1.0,
    generator: torch.Generator | None = None,
    top_p: float = 1.0,
    constrain: Callable[[Episodes], Constraint] | None = None,
) -> Episodes:
    """Finish any number of episodes, a batch at a time."""
    policy.check_episodes(start)

    def finish(batch: Episodes) -> Episodes:
        latent = policy.prior(len(batch), generator) * (temperature > 0)
        (hidden, state), constraint = policy.prefill(batch, latent), constrain(batch) if constrain else None
        return decode(
            policy, batch, hidden, state, temperature=temperature, rng=generator, top_p=top_p, constraint=constraint
        )

    return in_batches(finish, start, policy.episodes_per_batch, policy.device)


def in_batches(finish: Callable[[Episodes], Episodes], start: Episodes, size: int, device: torch.device) -> Episodes:
    """`finish` on batches of `size`, or more on a GPU. Sources of like length go together, and so end together."""
    keys = torch.zeros(len(start)) if start.sources is None else start.source_lengths
    order = keys.cpu().argsort(stable=True)
    batches = order.split(size if device.type == "cpu" else 4 * size)
    return Episodes.join([finish(start[rows].to(device)) for rows in batches])[order.argsort()]


@torch.no_grad()
@cached_weights()
def decode(
    policy: Policy,
    start: Episodes,
    hidden: Tensor,
    state: State,
    steps: int | None = None,
    temperature: float = 1.0,
    rng: torch.Generator | None = None,
    top_p: float = 1.0,
    constraint: Constraint | None = None,
    chooser: Callable[[int, Tensor, Tensor], Tensor] | None = None,
    recorder: Recorder | None = None,
) -> Episodes:
    """Continue each row of `start` until its end token, its last column or `steps` tokens (equations 2, 3 and 6).

    `hidden` and `state` are what `policy.prefill` gives for `start`. Finished rows leave the batch. A `chooser`
    takes the sampler's place: it gets the step, the rows that are left and their `hidden`, and gives their tokens.
    A `recorder` keeps the sampler's work.
    """
    vocabulary = policy.vocabulary
    written = start.ids.new_full((len(start), start.seq_len if steps is None else steps), vocabulary.eos_id)
    rows, room = torch.arange(len(start), device=start.device), start.room
    tokens, seen, checked, reserved = rows, start, 0, 0
    allowed, stuck = None, torch.zeros_like(rows, dtype=torch.bool)
    for step in range(written.shape[1]):
        if constraint is not None:
            constraint = constraint.extended(tokens[:, None]) if step else constraint
            allowed = constraint.allowed(policy.special)
            possible = allowed.amax(1) > -torch.inf if allowed.is_floating_point() else allowed.any(1)
            stuck.index_copy_(0, rows, dead_ends := stuck[rows] | ~possible)
        if step > reserved:
            state, more = policy.reserve(state, written.shape[1] - step)
            reserved += more
        if step:
            hidden, state = _step(policy, tokens, state)
        if recorder:
            recorder.begin_step(rows)
        if chooser:
            tokens = chooser(step, rows, hidden)
        else:
            tokens = choose(policy, hidden, temperature, rng, top_p=top_p, allowed=allowed, recorder=recorder)[:, 0]
        if constraint is not None:
            tokens = tokens.masked_fill(dead_ends, vocabulary.eos_id)
        written[:, step].index_copy_(0, rows, tokens)
        room = room.masked_fill(vocabulary.is_end(tokens), 0)
        if tokens.is_cpu or (step + 1) % STEPS_BETWEEN_SYNCS == 0:
            if start.stop:
                seen, checked = seen.extended(written[:, checked : step + 1]), step + 1
                room = room.masked_fill(seen.ended[rows], 0)
            if not (count := len(going := torch.nonzero(room > step + 1)[:, 0])):
                break
            if count < len(rows) - policy.caches * len(rows) // 8 and not policy.replays:
                rows, room, tokens, *rest = take_rows((rows, room, tokens, *state), going)
                state, constraint = tuple(rest), None if constraint is None else constraint[going]
    finished = start.extended(written)
    if constraint is not None:
        constraint.check(stuck, finished)
    return finished


def replayed_step(policy: Policy, tokens: Tensor, state: State) -> tuple[Tensor, State]:
    """`policy.step`, as a CUDA graph if the policy replays and its state does not grow."""
    return policy.step(tokens, state) if policy.caches else _step(policy, tokens, state)


def _step(policy: Policy, tokens: Tensor, state: State) -> tuple[Tensor, State]:
    return (
        replay(type(policy).static_step, policy, tokens, state) if policy.replays else policy.static_step(tokens, state)
    )


def choose(
    policy: Policy,
    hidden: Tensor,
    temperature: float,
    rng: torch.Generator | None,
    count: int = 1,
    top_p: float = 1.0,
    allowed: Tensor | None = None,
    recorder: Recorder | None = None,
) -> Tensor:
    """(B, hidden_size) → (B, count) tokens, among those that the (B, V) mask `allowed` has."""
    if hidden.shape[0] <= policy.rows_per_projection:
        logits, keep = policy.masked_logits(hidden, allowed), recorder.add if recorder else None
        own = logits.shape[0] > 1 and logits.is_contiguous() and not logits.requires_grad  # So no view of a weight.
        return draw(logits, temperature, rng, count, top_p, as_graph=policy.replays, overwrite=own, keep=keep)
    parts = policy.projections(hidden, allowed)
    return torch.cat([choose(policy, part, temperature, rng, count, top_p, mask, recorder) for part, mask in parts])
