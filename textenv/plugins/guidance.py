"""Weighted decoding: dense plug-ins' next-token values are added to a policy's logits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from textenv.episodes import Episodes
from textenv.errors import require
from textenv.plugins.base import DenseReward, Reward
from textenv.plugins.stepping import DenseStates


@dataclass(frozen=True)
class Guidance:
    """A decoding constraint that also adds each of `weights` times its plug-in's next values to the logits."""

    states: DenseStates
    weights: dict[DenseReward, float]

    @classmethod
    def read(cls, constraints: Sequence[DenseReward], reward: Reward, episodes: Episodes) -> Self:
        weights: dict[DenseReward, float] = {}
        for name, term in reward.terms.items():
            plugin = term.factors[0]
            usable = len(term.factors) == 1 and isinstance(plugin, DenseReward) and plugin.has_next_values
            require(usable, f"Guidance is a weighted sum of plug-ins that have next_values, which {name} is not.")
            assert isinstance(plugin, DenseReward)
            weights[plugin] = weights.get(plugin, 0.0) + term.weight
        return cls(DenseStates.read([*constraints, *weights], episodes), weights)

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, states=self.states[rows])

    def extended(self, tokens: Tensor) -> Self:
        return replace(self, states=self.states.extended(tokens))

    def allowed(self, special: Tensor) -> Tensor:
        """(B, V) what to add to each logit: −∞ at the tokens that may not come next."""
        allowed = self.states.allowed(special)
        bias = torch.zeros(allowed.shape, device=allowed.device)
        for plugin, weight in self.weights.items():
            if (values := plugin.checked_next_values(self.states.episodes, self.states.states[plugin])) is not None:
                bias.add_(values.nan_to_num(neginf=0.0) if plugin.forbids else values, alpha=weight)
        return bias.masked_fill_(~allowed, -torch.inf)

    def check(self, stuck: Tensor, episodes: Episodes) -> None:
        self.states.check(stuck, episodes)
