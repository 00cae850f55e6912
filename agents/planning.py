"""Choosing a token by trying out what could follow it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from textenv.agents.actor import Actor
from textenv.decoding import decode, draw
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks import Policy, PrefixValue
from textenv.plugins import Chunk, DenseReward, Reward
from textenv.plugins.base import Composition, Plugin
from textenv.plugins.stepping import DenseStates
from textenv.states import State, take_rows


@dataclass(frozen=True, kw_only=True)
class MpcSettings:
    """How the controller looks ahead."""

    candidates: int = 8
    """K: continuations tried for each token."""
    horizon: int = 4
    """c: tokens in each."""
    softness: float = 0.25
    """Choose a continuation with probability in proportion to exp(score / softness). 0 takes the best."""

    def __post_init__(self) -> None:
        require(self.candidates >= 1 and self.horizon >= 1, "The controller needs a candidate and a token to look at.")
        require(0 <= self.softness < float("inf"), f"softness is 0 or more, not {self.softness}.")


def _split(reward: Reward) -> tuple[Reward | None, Reward | None]:
    """The terms that pay at each step, and those that pay only at the end."""
    parts = (tuple(term for term in reward.expanded() if term.deferred == deferred) for deferred in (False, True))
    immediate, deferred = (Composition(terms) if terms else None for terms in parts)
    return immediate, deferred


class _ValueOfPrefix(DenseReward):
    """A value network in a dense plug-in's shape, so that its state is carried like theirs."""

    name = "value"

    def __init__(self, network: PrefixValue) -> None:
        self._network = network

    def start(self, episodes: Episodes) -> State:
        return self._network.start(len(episodes))

    def advance(self, chunk: Chunk, state: State) -> tuple[Tensor, State]:
        return self._network(chunk.ids, state)


class Planner(Actor):
    """An actor that proposes K continuations of each episode, scores them, and commits to one's first token.

    A continuation's score is its dense reward over the horizon, plus `value`'s estimate of all that is still to be
    paid. With no `value`, it is rolled to its end and the terminal terms are added. The env's return is the aim, so
    nothing is discounted.
    """

    def __init__(
        self,
        policy: Policy,
        reward: Reward,
        settings: MpcSettings,
        value: PrefixValue | None,
        generator: torch.Generator | None,
    ) -> None:
        super().__init__(policy, generator)
        self._settings, self._value = settings, _ValueOfPrefix(value) if value else None
        self._immediate, self._deferred = _split(reward)
        self._plugins: list[Plugin] = [
            *(self._immediate.plugins if self._immediate else ()),
            *filter(None, [self._value]),
        ]
        self._dense = DenseStates([], self.seen)
        self._plans = torch.empty(0)

    @torch.no_grad()
    def act(self, observations: np.ndarray | Tensor, temperature: float = 1.0) -> Tensor:
        """`temperature` is that of the proposals."""
        tokens, fresh = self._observe(observations, draw_latents=temperature > 0)
        self._carry(fresh)
        hidden, self._state = self.policy(tokens[:, None], self._state)
        actions = torch.full_like(tokens, self.policy.vocabulary.eos_id)
        live, count = torch.nonzero(~self.seen.ended)[:, 0], self._settings.candidates
        if not len(live):
            return actions
        rows = live.repeat_interleave(count)
        firsts = draw(self.policy.logits(hidden[live, 0]), temperature, self.generator, count).flatten()
        futures = self._roll_out(rows, firsts, temperature)
        chosen = draw(self._score(rows, futures).view(-1, count), self._settings.softness, self.generator)[:, 0]
        chosen += count * torch.arange(len(live), device=live.device)
        self._plans[live] = futures.ids[chosen]
        return actions.index_copy(0, live, futures.ids[chosen].gather(1, self.seen.lengths[live, None])[:, 0])

    def _carry(self, fresh: Tensor) -> None:
        """Bring each dense state up to date with the observations, and forget the plans of episodes that are over."""
        seen = self.seen
        if len(fresh) == len(seen):
            self._dense, self._plans = DenseStates(self._plugins, seen), seen.ids.clone()
            return
        newest = (seen.lengths[:, None] - 1).clamp(min=0)
        self._dense.advance(Chunk(seen, seen.ids.gather(1, newest), newest))
        if len(fresh):
            self._dense.restart(fresh, seen[fresh])
            self._plans[fresh] = seen.ids[fresh]

    def _roll_out(self, rows: Tensor, firsts: Tensor, temperature: float) -> Episodes:
        """Each of `rows` with its first token and what the policy writes after it."""
        now, count, pad_id = self.seen[rows], self._settings.candidates, self.policy.vocabulary.pad_id
        columns, plans = now.lengths[:, None], None
        if self._settings.softness == 0 and count > 1:
            # When maximising, the best continuation so far stays in the running as each episode's first candidate.
            plans = torch.full_like(now.ids, pad_id)
            plans[::count] = self._plans[rows[::count]]
            planned = plans.gather(1, columns)[:, 0]
            firsts = torch.where(planned == pad_id, firsts, planned)
        start = replace(now, ids=now.ids.scatter(1, columns, firsts[:, None]), lengths=now.lengths + 1)
        steps = start.width if self._deferred and not self._value else self._settings.horizon - 1
        write = partial(decode, temperature=temperature, generator=self.generator)
        return write(self.policy, start, firsts, take_rows(self._state, rows), steps=steps, forced=plans)

    def _score(self, rows: Tensor, futures: Episodes) -> Tensor:
        """(len(rows),) the score of each continuation."""
        offsets = torch.arange(self._settings.horizon, device=rows.device)
        positions = self.seen.lengths[rows, None] + offsets
        within = positions < futures.lengths[:, None]
        positions = positions.clamp(max=futures.width - 1)
        values = self._dense.try_out(rows, Chunk(futures, futures.ids.gather(1, positions), positions))
        scores = (
            values[self._value][:, -1] * ~futures.ended if self._value else torch.zeros(len(rows), device=rows.device)
        )
        ended = torch.nonzero(futures.ended)[:, 0]
        if self._deferred and len(ended):
            scores[ended] = self._deferred.score(futures[ended].trimmed()).total
        for term in self._immediate.expanded() if self._immediate else ():
            scores += (term.value(values) * within).sum(1)
        return scores
