"""Measures of simplification, and its two baselines."""

from collections.abc import Sequence

import numpy as np

from textenv.data import Example
from textenv.data.corpus import references_by_source, spread
from textenv.metrics.edits import SariParts, sari_counts
from textenv.metrics.intervals import Metrics, with_intervals
from textenv.metrics.levels import level_errors
from textenv.tasks.estimators import Estimator
from textenv.tasks.evaluation.rewrites import Judges
from textenv.tasks.pairs import levelled


class SimplificationEvaluator:
    """Asks for the levels of `count` references, and measures the outputs against all references of their sources.

    Args:
        pairs: A held-out split.
        estimator: The one that the run was trained with.
        count: How many references' levels to ask for. They are spread over the sources.
        judges: For meaning and fluency.
        second: An estimator that was never a reward. It measures the same references and outputs for itself.
        relabel: Take the levels from `estimator` even if the pairs have their own.

    Attributes:
        sources: What to rewrite.
        targets: At which levels.
    """

    def __init__(
        self,
        pairs: Sequence[Example],
        estimator: Estimator,
        count: int,
        judges: Judges,
        second: Estimator | None = None,
        *,
        relabel: bool = False,
    ) -> None:
        self._estimator, self._second, self._judges = estimator, second, judges
        self.references = references_by_source(pairs)
        asked = levelled(spread(pairs, count), estimator, relabel=relabel)
        self.sources, self.targets = [pair.source for pair in asked], np.array([pair.level for pair in asked])
        self._second_targets = second.levels([pair.text for pair in asked]).numpy() if second else self.targets

    def measure(self, outputs: Sequence[str], sources: Sequence[str] | None = None) -> Metrics:
        """Of an output for each request or, with no level error, for each of `sources`."""
        aimed, sources = sources is None, sources or self.sources
        counts = sari_counts(sources, outputs, [self.references[source] for source in sources])
        levels, general = self._estimator.levels(outputs).numpy(), self._judges.of(sources, outputs)
        second = self._second.levels(outputs).numpy() if self._second and aimed else None

        def measure(rows: np.ndarray) -> Metrics:
            parts = SariParts.of(counts[rows])
            metrics = {"sari": parts.score} | {f"sari_{name}": value for name, value in parts._asdict().items()}
            metrics |= level_errors(levels[rows], self.targets[rows]) if aimed else {}
            if second is not None:
                metrics["second_rmse"] = level_errors(second[rows], self._second_targets[rows])["rmse"]
            return metrics | {"level": float(levels[rows].mean())} | general(rows)

        return with_intervals(measure, sources)

    def truncated(self) -> list[str]:
        """Each source cut after the word that brings it nearest to its target. It shows what a level is worth."""
        cuts = {source: _beginnings(source) for source in self.sources}
        levels = self._estimator.levels([cut for each in cuts.values() for cut in each])
        reached = dict(zip(cuts, levels.split([len(each) for each in cuts.values()]), strict=True))
        asked = zip(self.sources, self.targets, strict=True)
        return [cuts[source][int((reached[source] - target).abs().argmin())] for source, target in asked]


def _beginnings(text: str) -> list[str]:
    words = text.split()
    return [text, *(" ".join(words[:count]).rstrip(",;:.") + "." for count in range(len(words) - 1, 0, -1))]
