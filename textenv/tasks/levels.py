"""Reading levels as the targets of simplification."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from textenv.data.levels import CEFR, parse_level
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks.goal import Goal, Target
from textenv.tasks.estimators import Estimator

_SOURCES_REMEMBERED = 200_000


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
        """The (B,) levels of `sources`, on the CPU. They are cached, since training meets each source many times."""
        if len(self._known) > _SOURCES_REMEMBERED:
            self._known.clear()
        if new := [source for source in dict.fromkeys(sources) if source not in self._known]:
            with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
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
