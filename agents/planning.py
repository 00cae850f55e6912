"""Choosing a token by trying out what could follow it."""

from dataclasses import dataclass, replace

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
from textenv.plugins.stepping import state_after_prompts
from textenv.states import State, put_rows, take_rows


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


def split_reward(reward: Reward) -> tuple[Reward | None, Reward | None]:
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

    A continuation's score is its discounted dense reward over the horizon, plus what the terminal terms will pay:
    `value`'s estimate if there is one, or else their reward for the continuation rolled to its end.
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
        self._settings, self._value = settings, value and _ValueOfPrefix(value)
        self._immediate, self._deferred = split_reward(reward)
        carried = [*(self._immediate.plugins if self._immediate else ()), self._value]
        self._carried: dict[DenseReward, State] = {each: () for each in carried if isinstance(each, DenseReward)}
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
            self._carried = {plugin: state_after_prompts(plugin, seen) for plugin in self._carried}
            self._plans = seen.ids.clone()
            return
        newest = (seen.lengths[:, None] - 1).clamp(min=0)
        for plugin, state in self._carried.items():
            _, state = plugin.checked_advance(Chunk(seen, seen.ids.gather(1, newest), newest), state)
            self._carried[plugin] = (
                put_rows(state, fresh, state_after_prompts(plugin, seen[fresh])) if len(fresh) else state
            )
        self._plans[fresh] = seen.ids[fresh]

    def _roll_out(self, rows: Tensor, firsts: Tensor, temperature: float) -> Episodes:
        """Each of `rows` with its first token and what the policy writes after it."""
        start = self.seen[rows]
        plans = None
        if self._settings.softness == 0 and self._settings.candidates > 1:
            # When maximising, the best continuation so far stays in the running as each episode's first candidate.
            plans = torch.full_like(start.ids, start.vocabulary.pad_id)
            plans[:: self._settings.candidates] = self._plans[rows[:: self._settings.candidates]]
            planned = plans.gather(1, start.lengths[:, None])[:, 0]
            firsts = torch.where(planned == start.vocabulary.pad_id, firsts, planned)
        start = replace(
            start, ids=start.ids.scatter(1, start.lengths[:, None], firsts[:, None]), lengths=start.lengths + 1
        )
        steps = start.width if self._deferred and not self._value else self._settings.horizon - 1
        state = take_rows(self._state, rows)
        return decode(
            self.policy,
            start,
            firsts,
            state,
            steps=steps,
            forced=plans,
            temperature=temperature,
            generator=self.generator,
        )

    def _score(self, rows: Tensor, futures: Episodes) -> Tensor:
        """(len(rows),) the score of each continuation."""
        offsets = torch.arange(self._settings.horizon, device=rows.device)
        positions = self.seen.lengths[rows, None] + offsets
        within = positions < futures.lengths[:, None]
        positions = positions.clamp(max=futures.width - 1)
        chunk = Chunk(futures, futures.ids.gather(1, positions), positions)
        values: dict[Plugin, Tensor] = {
            plugin: plugin.checked_advance(chunk, take_rows(state, rows))[0] for plugin, state in self._carried.items()
        }
        scores = values[self._value][:, -1].clone() if self._value else torch.zeros(len(rows), device=rows.device)
        ended = torch.nonzero(futures.ended)[:, 0]
        if self._deferred and len(ended):
            scores[ended] = self._deferred.score(futures[ended].trimmed()).total
        for term in self._immediate.expanded() if self._immediate else ():
            scores += (term.value(values) * within * term.discount**offsets).sum(1)
        return scores
