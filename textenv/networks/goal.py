"""How a policy is told its target, such as a reading level or a style. Each task defines its own."""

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


class Goal(nn.Module, ABC):
    """Reads targets as users give them, and describes them to a policy.

    Attributes:
        size: How many features a target has.
        low: The least value of a target.
        high: The greatest.
        names: If targets are classes and not numbers on a scale, their names.
    """

    config: dict[str, Any]
    size: int
    low: float
    high: float
    names: Sequence[str] = ()

    @abstractmethod
    def targets(self, sources: Sequence[str], asked: Sequence[Target]) -> Tensor:
        """(B,) the number that stands for what was asked of each source."""

    @abstractmethod
    def features(self, episodes: Episodes) -> Tensor:
        """(B, size) what a policy is told of each episode's target."""

    @abstractmethod
    def describe(self) -> str:
        """The range of targets. Two goals with the same description mean the same by a target."""

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Nothing trains a goal, so copies of a policy share it."""
        return self

    def pose(
        self, vocabulary: Vocabulary, sources: Sequence[str], asked: Target | Sequence[Target], max_length: int
    ) -> Episodes:
        """Episodes that have only begun. `asked` is one target for all, or one for each source."""
        each: Any = asked if np.ndim(asked) else [asked] * len(sources)  # type: ignore[arg-type]
        require(len(each) == len(sources), f"There are {len(each)} targets for {len(sources)} sources.")
        for source in sources:
            if not isinstance(source, str) or not source.strip():
                raise InputError(f"A source is a sentence, not {source!r:.60}.")
        episodes = Episodes.from_prompts(vocabulary, [""] * len(sources), max_length).rewriting(sources, max_length)
        return episodes.with_targets(self.targets(sources, each))
