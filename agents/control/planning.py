"""Choosing tokens by trying out what could follow them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from textenv.backend.graphs import weight_places
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks import PrefixValue
from textenv.plugins import Chunk, DenseReward, Reward
from textenv.plugins.base import Composition
from textenv.plugins.stepping import DenseStates
from textenv.plugins.terms import Term
from textenv.policies import Policy
from textenv.policies.decoding import STEPS_BETWEEN_SYNCS, choose, decode
from textenv.policies.sampling import Rng, draw, uniforms
from textenv.states import State, take_rows

_UNSCORED = -1e9
"""A text that the reward cannot score is chosen last."""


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
        require(self.candidates <= 1024, f"candidates is at most 1,024, not {self.candidates:,}.")
        require(0 <= (self.softness or 0) < float("inf"), f"softness is 0 or more, not {self.softness}.")
        require(self.stride is None or 1 <= self.stride <= self.horizon, "stride is from 1 to the horizon.")

    def for_policy(self, policy: Policy) -> Self:
        """With the defaults filled in."""
        softness, stride = (0.0, self.horizon) if policy.goal else (0.25, 1)
        return replace(
            self, softness=softness if self.softness is None else self.softness, stride=self.stride or stride
        )


class SearchState(NamedTuple):
    """Where B episodes stand, once the policy and the dense plug-ins have read all that they hold.

    Attributes:
        episodes: The text so far.
        hidden: (B, width) what the policy predicts the next token from.
        state: The policy's.
        dense: Each dense plug-in's state.
        plans: (B, T) the text with the continuation that was last chosen.
    """

    episodes: Episodes
    hidden: Tensor
    state: State
    dense: tuple[State, ...]
    plans: Tensor

    def rows(self, rows: Tensor) -> "SearchState":
        dense = tuple(take_rows(state, rows) for state in self.dense)
        return SearchState(self.episodes[rows], self.hidden[rows], take_rows(self.state, rows), dense, self.plans[rows])


@dataclass(frozen=True)
class Planner:
    """Proposes K continuations of each episode, scores them, and commits to one's first tokens.

    A continuation's score is its dense reward over the horizon, plus `value`'s estimate of all that is still to be
    paid. With no `value`, it is rolled to its end and the terminal terms are added. The env's return is the aim, so
    nothing is discounted.
    """

    policy: Policy
    reward: Reward
    settings: MpcSettings
    value: PrefixValue | None

    @cached_property
    def plugins(self) -> list[DenseReward]:
        """Those whose states a `SearchState` has."""
        paying = Composition(self._immediate).plugins
        return [
            *(p for p in paying if isinstance(p, DenseReward)),
            *([_ValueOfPrefix(self.value)] if self.value else []),
        ]

    @torch.no_grad()
    def write(self, start: Episodes, temperature: float, generator: torch.Generator | None) -> Episodes:
        """Finish a batch. Only a terminal term, which reads whole texts, makes each plan wait for the device."""
        policy, settings, stride = self.policy, self.settings, self.settings.stride or 1
        hidden, state = policy.prefill(start, policy.prior(len(start), generator) * (temperature > 0))
        now = self.begin(replace(start, prompt_lengths=start.lengths), hidden, state)
        places = weight_places(part for plugin in self.plugins for part in vars(plugin).values())
        ids, lengths, rows = start.ids.clone(), start.lengths.clone(), torch.arange(len(start), device=start.device)
        sums = torch.zeros(len(self.plugins), device=start.device)
        for plan in range(1, start.seq_len + 1):
            if policy.replays and not self._deferred:
                rng = uniforms(generator, start.device, settings.horizon + 1, len(rows), settings.candidates)
                now, seen = policy.replayer(Planner._advance, self, now, temperature, rng, reading=places)
            else:
                now, seen = self._advance(now, temperature, generator)
            sums += seen
            last = plan * stride >= start.seq_len
            if last or start.ids.is_cpu or self._deferred or plan * stride % STEPS_BETWEEN_SYNCS < stride:
                self.check(sums)
                ids[rows], lengths[rows] = now.episodes.ids, now.episodes.lengths
                if not len(going := torch.nonzero(~now.episodes.ended)[:, 0]):
                    break
                if len(going) < len(rows) and not policy.replays:
                    rows, now = rows[going], now.rows(going)
        return replace(start, ids=ids, lengths=lengths)

    def begin(self, start: Episodes, hidden: Tensor, state: State) -> SearchState:
        """For episodes that hold only their prompts. When maximising, the first plan is the greedy continuation."""
        now = SearchState(start, hidden, state, tuple(DenseStates.read(self.plugins, start).states.values()), start.ids)
        return now._replace(plans=self._continuations(now, 1, 0.0, None, None).ids) if self._maximises else now

    def plan(self, now: SearchState, temperature: float, rng: Rng) -> tuple[Tensor, Tensor]:
        """The (B, T) pick of K continuations each, and for `check`, the sum of all that each plug-in gave.

        `temperature` is that of the proposals. Numbers that were drawn beforehand are (horizon + 1, B, K, 2).
        """
        count, episodes, forced = self.settings.candidates, now.episodes, None
        rows = torch.arange(len(episodes) * count, device=episodes.device) // count
        if self._maximises:  # The best continuation so far stays in the running.
            forced = now.plans.gather(1, episodes.ahead(self._steps(episodes)))[rows]
            others = torch.arange(len(rows), device=rows.device) % count > 0
            forced = forced.masked_fill(others[:, None], self.policy.vocabulary.pad_id)
        futures = self._continuations(now, count, temperature, rng, forced)
        scores, sums = self._score(now, rows, futures)
        rng = rng[-1, :, :1] if isinstance(rng, Tensor) else rng
        chosen = draw(scores.view(-1, count), self.settings.softness or 0.0, rng)
        return futures.ids.view(len(episodes), count, -1).take_along_dim(chosen[..., None], dim=1)[:, 0], sums

    def check(self, sums: Tensor) -> None:
        """Name any plug-in that gave NaN or infinity."""
        for plugin, total in zip(self.plugins, sums.tolist(), strict=True):
            plugin.check_finite(total)

    def read_on(self, chunk: Chunk, dense: tuple[State, ...]) -> tuple[list[Tensor], tuple[State, ...]]:
        """Each dense plug-in's values for `chunk`, and their states after it."""
        results = [plugin.shaped_advance(chunk, state) for plugin, state in zip(self.plugins, dense, strict=True)]
        return [values for values, _ in results], tuple(state for _, state in results)

    def _advance(self, now: SearchState, temperature: float, rng: Rng) -> tuple[SearchState, Tensor]:
        """Plan, and commit to `stride` tokens."""
        plans, sums = self.plan(now, temperature, rng)
        positions = now.episodes.ahead(self.settings.stride or 1)
        tokens = plans.gather(1, positions)
        episodes = now.episodes.extended(tokens)
        hidden, state = self.policy(tokens, now.state)
        _, dense = self.read_on(Chunk(episodes, tokens, positions), now.dense)
        return SearchState(episodes, hidden[:, -1], state, dense, plans), sums

    def _continuations(
        self, now: SearchState, count: int, temperature: float, rng: Rng, forced: Tensor | None
    ) -> Episodes:
        """`count` for each episode. They share the logits of their first token."""
        first, rest = (rng[0], rng[1:].flatten(1, 2)[:, :, None]) if isinstance(rng, Tensor) else (rng,) * 2
        tokens = choose(self.policy, now.hidden, temperature, first, count).flatten()
        if forced is not None:
            tokens, forced = tokens.where(forced[:, 0] == self.policy.vocabulary.pad_id, forced[:, 0]), forced[:, 1:]
        rows = torch.arange(len(tokens), device=tokens.device) // count
        begun = now.episodes[rows].extended(tokens[:, None])
        if not (steps := self._steps(begun) - 1):
            return begun
        return decode(
            self.policy, begun, *self.policy.step(tokens, take_rows(now.state, rows)), steps, forced, temperature, rest
        )

    def _score(self, now: SearchState, rows: Tensor, futures: Episodes) -> tuple[Tensor, Tensor]:
        """The score of each continuation, whose episode is in `rows`, and the sum of each plug-in's values."""
        horizon, lengths = self.settings.horizon, now.episodes.lengths[rows, None]
        within = lengths + torch.arange(horizon, device=rows.device) < futures.lengths[:, None]
        positions = now.episodes.ahead(horizon)[rows]
        chunk = Chunk(futures, futures.ids.gather(1, positions), positions)
        values, _ = self.read_on(chunk, tuple(take_rows(state, rows) for state in now.dense))
        scores = values[-1][:, -1] * ~futures.ended if self.value else torch.zeros(len(rows), device=rows.device)
        if self._deferred and len(ended := torch.nonzero(futures.ended & within[:, 0])[:, 0]):
            final = self._deferred.score(futures[ended].trimmed())
            scores[ended] = final.total.where(final.scored, _UNSCORED)
        for term in self._immediate:
            scores += (term.value(dict(zip(self.plugins, values, strict=True))) * within).sum(1)
        return scores, torch.stack([each.sum() for each in values]) if values else scores[:0]

    def _steps(self, episodes: Episodes) -> int:
        return episodes.seq_len if self._deferred and not self.value else self.settings.horizon

    @cached_property
    def _immediate(self) -> tuple[Term, ...]:
        """The terms that pay at each step."""
        return tuple(term for term in self.reward.expanded() if not term.deferred)

    @cached_property
    def _deferred(self) -> Reward | None:
        """Those that pay only at the end."""
        terms = tuple(term for term in self.reward.expanded() if term.deferred)
        return Composition(terms) if terms else None

    @property
    def _maximises(self) -> bool:
        return not self.settings.softness and self.settings.candidates > 1


class _ValueOfPrefix(DenseReward):
    """A value network in a dense plug-in's shape, so that its state is carried like theirs."""

    name = "value"

    def __init__(self, network: PrefixValue) -> None:
        self._network = network

    def start(self, episodes: Episodes) -> State:
        return self._network.start(episodes)

    def advance(self, chunk: Chunk, state: State) -> tuple[Tensor, State]:
        return self._network(chunk.ids, state)
