"""Choosing a token by trying out what could follow it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from textenv.agents.actor import Actor
from textenv.decoding import decode, draw
from textenv.episodes import Episodes, Observations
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
    softness: float | None = None
    """Choose a continuation with probability in proportion to exp(score / softness). 0 takes the best. The default is
    0.25, or 0 for a rewrite."""
    stride: int | None = None
    """Tokens to commit to before planning again, up to the horizon. The default is 1, or the horizon for a rewrite."""

    def __post_init__(self) -> None:
        require(self.candidates >= 1 and self.horizon >= 1, "The controller needs a candidate and a token to look at.")
        require(0 <= (self.softness or 0) < float("inf"), f"softness is 0 or more, not {self.softness}.")
        require(self.stride is None or 1 <= self.stride <= self.horizon, "stride is from 1 to the horizon.")

    def for_policy(self, policy: Policy) -> Self:
        """With the defaults filled in."""
        softness, stride = (0.0, self.horizon) if policy.goal else (0.25, 1)
        return replace(
            self, softness=softness if self.softness is None else self.softness, stride=self.stride or stride
        )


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
        return self._network.start(episodes)

    def advance(self, chunk: Chunk, state: State) -> tuple[Tensor, State]:
        return self._network(chunk.ids, state)


class Planner(Actor):
    """An actor that proposes K continuations of each episode, scores them, and commits to one's first tokens.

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
        self._plans = self._committed = torch.empty(0)

    @torch.no_grad()
    def act(self, observations: Observations, temperature: float = 1.0) -> Tensor:
        """`temperature` is that of the proposals."""
        tokens, fresh = self._observe(observations, draw_latents=temperature > 0)
        self._carry(fresh)
        seen = self.seen
        due = torch.nonzero(~seen.ended & (self._committed <= seen.lengths))[:, 0]
        if len(due):
            self._plan(due, tokens, temperature)
        _, self._state = self.policy(tokens[:, None], self._state)
        planned = self._plans.gather(1, seen.lengths.clamp(max=seen.width - 1)[:, None])[:, 0]
        return planned.masked_fill(seen.ended, self.policy.vocabulary.eos_id)

    def _carry(self, fresh: Tensor) -> None:
        """Bring each dense state up to date with the observations, and forget any plan that they have left."""
        seen = self.seen
        if len(fresh) == len(seen):
            self._dense = DenseStates(self._plugins, seen)
            self._plans, self._committed = seen.ids.clone(), seen.lengths.clone()
            return
        newest = (seen.lengths[:, None] - 1).clamp(min=0)
        self._dense.advance(Chunk(seen, seen.ids.gather(1, newest), newest))
        if len(fresh):
            self._dense.restart(fresh, seen[fresh])
        left = (seen.ids != self._plans).gather(1, newest)[:, 0].index_fill(0, fresh, True)
        self._plans[left], self._committed[left] = seen.ids[left], 0

    def _plan(self, due: Tensor, tokens: Tensor, temperature: float) -> None:
        """Replace the plans of the rows in `due` with the pick of K continuations each."""
        count, softness, now = self._settings.candidates, self._settings.softness or 0.0, self.seen[due]
        rows, forced = due.repeat_interleave(count), None
        steps = now.width if self._deferred and not self._value else self._settings.horizon
        write = partial(decode, self.policy, steps=steps, generator=self.generator)
        if softness == 0 and count > 1:
            # When maximising, the best continuation so far stays in the running. At first, that is the greedy one.
            if len(new := due[now.lengths == now.prompt_lengths]):
                self._plans[new] = write(self.seen[new], tokens[new], take_rows(self._state, new), temperature=0).ids
            forced = torch.full_like(self._plans[rows], self.policy.vocabulary.pad_id)
            forced[::count] = self._plans[due]
        starts = self.seen[rows], tokens[rows], take_rows(self._state, rows)
        futures = write(*starts, forced=forced, temperature=temperature)
        chosen = draw(self._score(rows, futures).view(-1, count), softness, self.generator)[:, 0]
        self._plans[due] = futures.ids[chosen + count * torch.arange(len(due), device=due.device)]
        self._committed[due] = now.lengths + (self._settings.stride or 1)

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
