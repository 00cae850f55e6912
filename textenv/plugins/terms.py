"""The arithmetic of a composed reward, which is always a weighted sum of products of plug-ins."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from textenv.episodes import Episodes


class Factor(Protocol):
    """What the arithmetic needs to know of a plug-in."""

    dense: ClassVar[bool]
    credits_tokens: ClassVar[bool]
    name: str
    discount: float
    log_prob_weight: float


Values = Mapping[Any, Tensor]
"""What each plug-in gave: (B, T) if it `credits_tokens`, or else (B, 1). NaN stands for None."""


@dataclass(frozen=True)
class Term:
    """A weight times one or more plug-ins."""

    weight: float
    factors: tuple[Factor, ...]

    @property
    def name(self) -> str:
        return "*".join(factor.name for factor in self.factors)

    @property
    def discount(self) -> float:
        return min(factor.discount for factor in self.factors)

    @property
    def log_prob_weight(self) -> float:
        """The weight of the agent's own log-probability, which the env cannot know and so does not pay."""
        return self.weight * sum(factor.log_prob_weight for factor in self.factors)

    @property
    def deferred(self) -> bool:
        """Whether a terminal factor holds its payment back until the last step."""
        return not all(factor.dense for factor in self.factors)

    @property
    def dense(self) -> bool:
        """Whether each token has a credit of its own."""
        return any(factor.credits_tokens for factor in self.factors)

    def value(self, values: Values) -> Tensor:
        product = values[self.factors[0]] if self.weight == 1 else self.weight * values[self.factors[0]]
        for factor in self.factors[1:]:
            product = product * values[factor]
        return product

    def missing(self, values: Values) -> Tensor:
        """(B,) true where a terminal factor gave no value."""
        return reduce(torch.logical_or, (values[factor][:, 0].isnan() for factor in self.factors if not factor.dense))

    def credit(self, values: Values, episodes: Episodes) -> Tensor:
        """(B, T) what each token earned. With no dense factor, it all goes to the last."""
        earners = episodes.written if self.dense else episodes.last
        return torch.where(earners, self.value(values).nan_to_num(), 0.0)


@dataclass(frozen=True)
class Scores:
    """The reward of B finished episodes.

    Attributes:
        credits: By term name, the (B, T) undiscounted credit of each token, with the term's weight applied.
        discounts: By term name, the discount for forming that term's returns.
        step_rewards: (B, T) what `step` pays for each token.
        missing: By term name, (B,) true where a terminal plug-in returned None. The term's credit is 0 there.
    """

    term_rewards: dict[str, Tensor]
    discounts: dict[str, float]
    step_rewards: Tensor
    missing: dict[str, Tensor]

    @classmethod
    def combine(cls, terms: Mapping[str, Term], values: Values, episodes: Episodes) -> "Scores":
        term_rewards = {name: term.credit(values, episodes) for name, term in terms.items()}
        held = {name for name, term in terms.items() if term.deferred and term.dense}
        paid = [episodes.last * term_rewards[n].sum(1, keepdim=True) if n in held else term_rewards[n] for n in terms]
        missing = {name: term.missing(values) for name, term in terms.items() if term.deferred}
        return cls(term_rewards, {name: term.discount for name, term in terms.items()}, sum(paid[1:], paid[0]), missing)

    @property
    def scored(self) -> Tensor:
        """(B,) false where every term is missing, so that the episode has no reward to learn from."""
        if len(self.missing) < len(self.term_rewards):
            return torch.ones_like(self.step_rewards[:, 0], dtype=torch.bool)
        return ~reduce(torch.logical_and, self.missing.values())

    @property
    def token_rewards(self) -> Tensor:
        """(B, T) each token's credit from all terms."""
        return reduce(torch.add, self.term_rewards.values())

    @property
    def terms(self) -> dict[str, Tensor]:
        """By term name, its (B,) total over each episode."""
        return {name: credit.sum(1) for name, credit in self.term_rewards.items()}

    @property
    def total(self) -> Tensor:
        """(B,) each episode's undiscounted return."""
        return self.step_rewards.sum(1)
