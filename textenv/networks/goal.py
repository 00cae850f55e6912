"""How a policy is conditioned on a target, such as a reading level or a style. Each task defines its own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from textenv.episodes import Episodes
from textenv.errors import InputError, require
from textenv.tokenization.vocabulary import Vocabulary

Target = float | str | None
"""A level, a style's name, or None for the default."""


def target_for_each(asked: Target | Sequence[Target], count: int) -> list[Target]:
    """`asked` is one target for all of `count` sources, or one for each."""
    each: Any = asked if np.ndim(asked) else [asked] * count  # type: ignore[arg-type]
    require(len(each) == count, f"There are {len(each)} targets for {count} sources.")
    return list(each)


class Goal(nn.Module, ABC):
    """Parses users' targets into numbers, and encodes those as features for a policy.

    Attributes:
        size: How many features a target has.
        low: The lowest valid target.
        high: The highest valid target.
        names: If targets are classes and not numbers on a scale, their names.
        constraint: A reward expression, whose forbidden tokens an agent never generates for these targets.
    """

    config: dict[str, Any]
    size: int
    low: float
    high: float
    names: Sequence[str] = ()
    constraint = ""

    @abstractmethod
    def targets(self, sources: Sequence[str], asked: Sequence[Target]) -> Tensor:
        """Convert the target requested for each source to a number, (B,)."""

    @abstractmethod
    def features(self, episodes: Episodes) -> Tensor:
        """Encode each episode's target as the policy's conditioning features, (B, size)."""

    @abstractmethod
    def describe(self) -> str:
        """Describe the range of targets. Goals with equal descriptions are compatible."""

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Nothing trains a goal, so copies of a policy share it."""
        return self

    def pose(
        self, vocabulary: Vocabulary, sources: Sequence[str], asked: Target | Sequence[Target], max_length: int
    ) -> Episodes:
        """Build the initial episodes for `sources`. `asked` is one target for all, or one for each source."""
        each = target_for_each(asked, len(sources))
        for source in sources:
            if not isinstance(source, str) or not source.strip():
                raise InputError(f"A source is a sentence, not {source!r:.60}.")
        episodes = Episodes.from_prompts(vocabulary, [""] * len(sources), max_length).rewriting(sources, max_length)
        return episodes.with_targets(self.targets(sources, each))
