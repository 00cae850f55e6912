"""Reading levels as the targets of simplification."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from textenv.data import Example
from textenv.data.levels import CEFR, parse_level
from textenv.data.word_list import WordList
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks.goal import Goal, Target
from textenv.tasks.estimators import Estimator

MAX_DROP = 0.3
"""The largest step that is trained for and measured, as a share of the scale: 1.5 levels of CEFR's."""
_SOURCES_REMEMBERED = 200_000


class Levels(Goal):
    """Levels on an estimator's scale.

    Args:
        estimator: What gives a text its level.
        step: How far below its source a rewrite goes when no target is given.
        words: The level of each word, if there is a word list.
        calibration: Pairs of a paragraph's target and the estimator's level that it stands for, in rising order.
        facts: Whether a rewrite may have only those numbers and names that its source has.
        by_sentence: Whether users' texts are rewritten a sentence at a time. Runs of format 2 take each text whole.
        rerank: Whether the entailment model chooses among the rewrites of each sentence.
    """

    size = 3
    step: Tensor

    def __init__(
        self,
        estimator: Estimator,
        step: float = 0.0,
        *,
        words: Mapping[str, float] | None = None,
        calibration: Sequence[Sequence[float]] | None = None,
        facts: bool = False,
        by_sentence: bool = False,
        rerank: bool = False,
    ) -> None:
        super().__init__()
        self.config = {"estimator": estimator, "words": words, "calibration": calibration, "facts": facts}
        self.config["by_sentence"] = self.by_sentence = by_sentence
        self.config["rerank"] = self.rerank = rerank
        self.estimator, self.constraint = estimator.eval().requires_grad_(False), "facts" if facts else ""
        self.words = WordList(words) if words else None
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

    def below(self, sources: Sequence[str], shares: Tensor) -> list[float]:
        """The level that is each of (B,) `shares` of the scale below its source's, or else the lowest."""
        return (self.source_levels(sources) - shares * (self.high - self.low)).clamp(min=self.low).tolist()

    def paragraph_level(self, target: float) -> float:
        """The estimator's level for a paragraph that people would write for `target`."""
        return float(np.interp(target, *self._calibration))

    def paragraph_target(self, level: float) -> float:
        """The inverse of `paragraph_level`."""
        return float(np.interp(level, *self._calibration[::-1]))

    @property
    def _calibration(self) -> np.ndarray:
        """(2, N) targets and their levels. The ends of the scale stand for themselves."""
        points = {self.low: self.low, self.high: self.high} | dict(self.config["calibration"] or ())
        return np.array(sorted(points.items())).T

    def hard_words(self, text: str, target: float) -> list[str]:
        """The words of `text` that are above `target`, or none if there is no word list."""
        return [word[0] for word in self.words.hard_words(text, target)] if self.words else []

    def targets(self, sources: Sequence[str], asked: Sequence[Target]) -> Tensor:
        levels = torch.tensor([torch.nan if level is None else self.checked(level) for level in asked])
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

    def checked(self, target: object) -> float:
        level = parse_level(target, "The target")
        if str(target).strip().lower() in CEFR:  # A scale that is fitted to CEFR levels may reach a little past them.
            require(
                0 < self.low < self.high < 9,
                f"{target} is a CEFR level, and the {self.describe()} are not. Give a number.",
            )
        require(self.low - 1e-4 <= level <= self.high + 1e-4, f"The target {target} is outside the {self.describe()}.")
        return min(max(level, self.low), self.high)


def calibrated(estimator: Estimator, paragraphs: Sequence[Example]) -> list[list[float]]:
    """Each target of `paragraphs`, with the mean level that the estimator gives to the rewrites for it."""
    require(paragraphs[0].level is not None, "The calibration data needs a level column: the target of each rewrite.")
    targets = np.array([pair.level for pair in paragraphs])
    require(
        estimator.low <= targets.min() and targets.max() <= estimator.high,
        f"The calibration's targets are outside the estimator's scale, {estimator.low:g} to {estimator.high:g}.",
    )
    levels = estimator.levels([pair.text for pair in paragraphs]).numpy()
    points = [[target, float(levels[targets == target].mean())] for target in np.unique(targets).tolist()]
    require(
        (np.diff([level for _, level in points]) > 0).all(),
        "The estimator does not rate the calibration's rewrites in the order of their targets. Give more of them.",
    )
    return points
