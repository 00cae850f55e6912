"""What the target of a rewrite means: a reading level, or a style."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from textenv.data.levels import CEFR, parse_level
from textenv.episodes import Episodes
from textenv.errors import InputError, require
from textenv.tasks.estimators import Estimator
from textenv.tokenization.vocabulary import Vocabulary

Target = float | str | None
"""A level, a style's name, or None for the default."""

_SOURCES_REMEMBERED = 200_000


class Goal(nn.Module, ABC):
    """Reads targets as users give them, and describes them to a policy.

    Attributes:
        size: How many features a target has.
        low: The least value of a target.
        high: The greatest.
    """

    config: dict[str, Any]
    size: int
    low: float
    high: float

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


class Levels(Goal):
    """Levels on an estimator's scale.

    Attributes:
        step: How far below its source a rewrite goes when no target is given.
    """

    size = 3
    step: Tensor

    def __init__(self, estimator: Estimator, step: float = 0.0) -> None:
        super().__init__()
        self.estimator, self.config = estimator.eval().requires_grad_(False), {"estimator": estimator}
        self.low, self.high = estimator.low, estimator.high
        self.register_buffer("step", torch.tensor(step))
        self._known: dict[str, float] = {}

    def train(self, mode: bool = True) -> Self:
        """The estimator's dropout stays off."""
        return self

    def source_levels(self, sources: Sequence[str]) -> Tensor:
        """(B,) on the CPU. Training meets each source many times, so they are remembered."""
        if len(self._known) > _SOURCES_REMEMBERED:
            self._known.clear()
        if new := [source for source in dict.fromkeys(sources) if source not in self._known]:
            with torch.autocast("cpu", enabled=False):
                self._known.update(zip(new, self.estimator.levels(new).tolist(), strict=True))
        return torch.tensor([self._known[source] for source in sources])

    def targets(self, sources: Sequence[str], asked: Sequence[Target]) -> Tensor:
        levels = torch.tensor([torch.nan if level is None else self._checked(level) for level in asked])
        if not levels.isnan().any():
            return levels
        return torch.where(levels.isnan(), (self.source_levels(sources) - self.step.item()).clamp(min=self.low), levels)

    def features(self, episodes: Episodes) -> Tensor:
        """The level asked for, and how far that is below the source's: as it is, and levelling off.

        A level far above the source's is taken as one just above it. No pair teaches more, and a policy would ramble.
        """
        unit, sources = (self.high - self.low) / 10, self.source_levels(episodes.source_texts).to(episodes.device)
        targets = episodes.target_values.minimum(sources + unit)
        drop = (sources - targets) / unit
        return torch.stack([(targets - (self.low + self.high) / 2) / (4 * unit), drop / 2, drop.tanh()], dim=1)

    def describe(self) -> str:
        return f"levels from {self.low:g} to {self.high:g}"

    def _checked(self, target: object) -> float:
        level = parse_level(target, "The target")
        if str(target).strip().lower() in CEFR:  # A scale that is fitted to CEFR levels may reach a little past them.
            require(
                0 < self.low < self.high < 9,
                f"{target} is a CEFR level, and the {self.describe()} are not. Give a number.",
            )
        require(self.low - 1e-4 <= level <= self.high + 1e-4, f"The target {target} is outside the {self.describe()}.")
        return min(max(level, self.low), self.high)


class Styles(Goal):
    """Named styles. A target is a style's place in `names`."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.names, self.config = list(names), {"names": list(names)}
        self.size, self.low, self.high = len(names), 0, len(names) - 1

    def targets(self, sources: Sequence[str], asked: Sequence[Target]) -> Tensor:
        places = {name.casefold(): float(place) for place, name in enumerate(self.names)}
        for style in set(asked):
            require(style is not None, f"Give a target: one of the {self.describe()}.")
            require(str(style).casefold() in places, f"The target {style!r} is not among the {self.describe()}.")
        return torch.tensor([places[str(style).casefold()] for style in asked])

    def features(self, episodes: Episodes) -> Tensor:
        return functional.one_hot(episodes.target_values.long(), self.size).float()

    def describe(self) -> str:
        return f"styles {', '.join(self.names)}"
