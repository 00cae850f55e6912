"""What a continuation earns, and what may still be earned after it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from textenv.agents.control.selection import UNSCORED
from textenv.episodes import Episodes
from textenv.networks import PrefixValue
from textenv.plugins import Chunk, DenseReward, Reward
from textenv.plugins.base import Composition
from textenv.plugins.terms import Term
from textenv.states import State


@dataclass(frozen=True)
class Scorer:
    """Splits a reward into the terms that pay at each step, and those that pay at the end. Nothing is discounted.

    Attributes:
        constraints: Any more plug-ins that forbid tokens, but whose values do not count.
    """

    reward: Reward
    constraints: list[DenseReward]
    value: PrefixValue | None

    @cached_property
    def plugins(self) -> list[DenseReward]:
        """Those that are followed token by token. The value, if there is one, is last."""
        paying = [plugin for plugin in Composition(self._immediate).plugins if isinstance(plugin, DenseReward)]
        followed = dict.fromkeys([*paying, *self.reward.constraints, *self.constraints])
        return [*followed, *([_ValueOfPrefix(self.value)] if self.value else [])]

    @cached_property
    def next_value_weights(self) -> dict[DenseReward, float]:
        """Each plug-in that values every next token, with its weight outside any product."""
        valuing = (plugin for plugin in self.plugins if plugin.has_next_values)
        return {p: sum(term.weight for term in self._immediate if term.factors == (p,)) for p in valuing}

    @cached_property
    def terminal(self) -> Reward | None:
        """The terms that pay only at the end."""
        terms = tuple(term for term in self.reward.expanded() if term.deferred)
        return Composition(terms) if terms else None

    def paid(self, values: dict[DenseReward, Tensor], chunk: Chunk) -> Tensor:
        """(B, L) what each token of `chunk` is paid at once, given the `plugins`' values for it."""
        return sum((term.value(values) for term in self._immediate), torch.zeros_like(chunk.ids, dtype=torch.float32))

    def remainder(self, values: dict[DenseReward, Tensor], plans: Episodes, wanted: Tensor) -> Tensor:
        """(B,) the terminal terms of each plan that has ended; for any other, the value, or those terms so far.

        Terminal plug-ins are only called for the `wanted` rows, which takes a host synchronisation.
        """
        ended, remainder = plans.ended, torch.zeros(len(plans), device=plans.device)
        if self.value:
            remainder, wanted = values[self.plugins[-1]][:, -1] * ~ended, wanted & ended
        if self.terminal and len(rows := torch.nonzero(wanted)[:, 0]):
            scores = self.terminal.score(plans[rows])
            remainder[rows] = scores.total.where(scores.scored, UNSCORED)
        return remainder

    @cached_property
    def _immediate(self) -> tuple[Term, ...]:
        return tuple(term for term in self.reward.expanded() if not term.deferred)


class _ValueOfPrefix(DenseReward):
    """A value network in a dense plug-in's shape, so that its state is carried like theirs."""

    name = "value"

    def __init__(self, network: PrefixValue) -> None:
        self._network = network

    def start(self, episodes: Episodes) -> State:
        return self._network.start(episodes)

    def advance(self, chunk: Chunk, state: State) -> tuple[Tensor, State]:
        return self._network(chunk.ids, state)
