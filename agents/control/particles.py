"""What the search carries from one round to the next."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from textenv.episodes import Episodes
from textenv.plugins.stepping import DenseStates
from textenv.states import State


@dataclass(frozen=True)
class Particles:
    """Partial texts. Each has tokens that it is committed to, and a plan that may go further.

    Attributes:
        plans: The committed tokens, and the rest of the continuation that they came from.
        done: Whether the committed tokens end the text.
        keys: A hash of them and of the latent.
        returns: What they have been paid.
        levels: What the plug-ins that have `next_values` gave them.
        log_probs: Their log-probability under the policy.
        scores: The plan's return, true if it has ended and else estimated. It is −∞ in a row that holds no particle.
        likelihoods: The plan's log-probability over the length penalty, or −∞ if it ran out of allowed tokens.
        log_weights: The importance weights, when sampling.
    """

    plans: Episodes
    done: Tensor
    keys: Tensor
    returns: Tensor
    levels: Tensor
    log_probs: Tensor
    scores: Tensor
    likelihoods: Tensor
    log_weights: Tensor

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def join(cls, *parts: Self) -> Self:
        plans, *tensors = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        return cls(Episodes.join(plans), *map(torch.cat, tensors))

    def where(self, condition: Tensor, other: Self) -> Self:
        """These rows where `condition` is true, and `other`'s elsewhere."""
        rows = torch.arange(len(condition), device=condition.device)
        return self.join(self, other)[rows + len(rows) * ~condition]

    @property
    def live(self) -> Tensor:
        return ~self.done & (self.scores > -torch.inf)


@dataclass(frozen=True)
class Frontier:
    """The networks' states after the committed tokens, for the particles in `slots`."""

    slots: Tensor
    hidden: Tensor
    state: State
    dense: DenseStates


@dataclass(frozen=True)
class Children:
    """The continuations of a frontier.

    Attributes:
        particles: Each as a particle, committed to its first tokens.
        parents: Its row in the frontier.
        places: Its parent's slot × K + which of the parent's continuations it is.
        tokens: (C, stride) those first tokens.
        dense: The plug-ins' states after the whole continuation.
    """

    particles: Particles
    parents: Tensor
    places: Tensor
    tokens: Tensor
    dense: DenseStates
