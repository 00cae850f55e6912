"""The simplification paper's reward."""

import torch
from torch import Tensor

from textenv.data.levels import parse_level
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks import Goal
from textenv.plugins import TerminalReward
from textenv.runs import RunLike
from textenv.tasks.estimators import FORMULA, Estimator, load_estimator
from textenv.tasks.levels import Levels
from textenv.tokenization.vocabulary import Vocabulary


class DifficultyError(TerminalReward):
    """The squared error of a text's level, mapped linearly: 0 gives `r_max`, and the largest possible gives `r_min`.

    Alone it rewards junk, since any short text is easy. Add a term for meaning.

    Args:
        estimator: A run folder, an estimator, or `"formula"`.
        r_min: The lowest reward.
        r_max: The highest reward.
        target: One level for every text, in place of the episodes' own targets.
        goal: What the env's targets mean, to check them against the estimator's scale.
    """

    name = "difficulty"

    def __init__(
        self,
        estimator: Estimator | RunLike = FORMULA,
        r_min: float = -1.0,
        r_max: float = 1.0,
        target: float | str | None = None,
        goal: Goal | None = None,
    ) -> None:
        require(r_min < r_max, f"r_min must be below r_max, and {r_min} is not below {r_max}.")
        self.estimator, self.r_min, self.r_max = load_estimator(estimator).eval(), r_min, r_max
        self.target = None if target is None else parse_level(target, "The target")
        scale = Levels(self.estimator).describe()
        if goal and target is None:
            require(
                goal.describe() == scale, f"This env's targets are {goal.describe()}, and the estimator has {scale}."
            )
        self.unsafe_in_product = "it goes below 0. Use r_min=0, or add it." if r_min < 0 else None

    def prepare(self, vocabulary: Vocabulary, device: torch.device) -> None:
        self.estimator.to(device)

    def evaluate(self, episodes: Episodes) -> Tensor:
        low, high = self.estimator.low, self.estimator.high
        targets = episodes.target_values.cpu() if self.target is None else torch.tensor(self.target)
        require(((low - 1e-3 <= targets) & (targets <= high + 1e-3)).all(), f"a target is outside {low:g} to {high:g}.")
        errors = (targets - self.estimator.levels(episodes.texts)).square()
        return normalized_error(errors, 0.0, (high - low) ** 2, self.r_min, self.r_max)


def normalized_error(errors: Tensor, e_min: float, e_max: float, r_min: float, r_max: float) -> Tensor:
    """(B,) squared errors e → (B,) rewards r."""
    return (r_max - r_min) / (e_min - e_max) * (errors - e_max) + r_min
