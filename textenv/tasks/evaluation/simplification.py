"""Metrics of simplification, and its two baselines."""

from collections.abc import Sequence

import numpy as np
import torch

from textenv.data import Corpus, Example
from textenv.data.corpus import references_by_source, spread
from textenv.metrics.edits import SariParts, sari_counts
from textenv.metrics.intervals import Metrics, with_intervals
from textenv.metrics.levels import level_errors
from textenv.tasks.estimators import Estimator, load_estimator
from textenv.tasks.evaluation.base import Evaluation, Judges, Report
from textenv.tasks.evaluation.rewrites import REWRITES, other_systems, reward_metric, usable
from textenv.tasks.levels import MAX_DROP, Levels
from textenv.tasks.pairs import levelled
from textenv.tasks.rewriting import RewritingTask
from textenv.tokenization.vocabulary import space_characters

_LADDER_SOURCES, _LADDER_RUNGS = 100, 6
_GOLDEN_RATIO = (1 + 5**0.5) / 2
"""The fractional parts of its multiples cover the unit interval evenly, in no order."""


def evaluate_simplification(task: RewritingTask, evaluation: Evaluation, goal: Levels, *, relabel: bool) -> Report:
    """Measure rewrites at given levels, with no target, and at a range of targets."""
    corpus, split, estimator = evaluation.corpus, evaluation.split, goal.estimator
    second = load_estimator(evaluation.second_estimator) if evaluation.second_estimator else None
    listed, pairs = usable(evaluation, corpus.split(split))
    count = evaluation.number or REWRITES
    evaluator = SimplificationEvaluator(pairs, goal, count, evaluation.judges, second, relabel=relabel)
    sources, targets, every = evaluator.sources, evaluator.targets.tolist(), spread(list(evaluator.references), count)
    asked = [Example("", source, level=target) for source, target in zip(sources, targets, strict=True)]
    reward = reward_metric(task, evaluation, asked, Corpus(corpus.train or pairs, pairs))
    aimed, by_default = {"Copy": sources, "Truncate": evaluator.truncated()}, {"Copy": every}
    ladder: dict[str, Metrics] = {}
    for name, agent in evaluation.stages():
        aimed[name] = agent.generate(source=sources, target=targets)
        if not hasattr(agent, "reward"):  # The controller has the table above to itself: it is many times slower.
            by_default[name], last = [rewrite.text for rewrite in agent.rewrite(every)], agent
    for level in np.linspace(goal.low, goal.high, _LADDER_RUNGS).tolist():
        outputs = [rewrite.text for rewrite in last.rewrite(spread(every, _LADDER_SOURCES), level)]
        words = float(np.mean([len(space_characters(output).split()) for output in outputs]))
        ladder[f"{level:.3g}"] = {"level": estimator.levels(outputs).mean().item(), "length": words}
    by_default |= other_systems(evaluation, listed, every)
    tables = {
        f"{len(sources):,} {split} {evaluator.description}": {
            name: evaluator.measure(texts) | reward(texts) for name, texts in aimed.items()
        },
        f"{len(every):,} {split} sources, with no target": {
            n: evaluator.measure(t, every) for n, t in by_default.items()
        },
        "The same sources at each target": ladder,
    }
    levels = {name: estimator.levels(aimed[name]).tolist() for name in list(aimed)[2:]}
    shown = zip(sources, (f"level {target:.1f}" for target in targets), list(aimed.values())[-1], strict=True)
    return Report(tables, rewrites=list(shown), targets=targets, levels=levels)


class SimplificationEvaluator:
    """Asks for `count` rewrites, and measures the outputs against all references of their sources.

    It asks for the references' levels if the pairs have them, and otherwise for levels evenly spread from the source's
    own to 0.3 of the scale below it.

    Args:
        pairs: A held-out split.
        goal: The run's, with the estimator that it was trained with.
        count: How many rewrites to ask for. They are spread over the sources.
        judges: For meaning and fluency.
        second: An estimator that was never a reward. It measures the same targets and outputs for itself.
        relabel: Ignore the pairs' own levels.

    Attributes:
        sources: What to rewrite.
        targets: At which levels.
        description: Which levels those are, in words.
    """

    def __init__(
        self,
        pairs: Sequence[Example],
        goal: Levels,
        count: int,
        judges: Judges,
        second: Estimator | None = None,
        *,
        relabel: bool = False,
    ) -> None:
        self._estimator, self._second, self._judges = goal.estimator, second, judges
        self.references, asked = references_by_source(pairs), spread(pairs, count)
        self.sources = [pair.source for pair in asked]
        if relabel or pairs[0].level is None:
            shares = MAX_DROP * (torch.arange(len(asked)) * _GOLDEN_RATIO % 1)
            self.targets = np.array(goal.below(self.sources, shares))
            self._second_targets = np.array(Levels(second).below(self.sources, shares)) if second else self.targets
            self.description = f"sources, asked for 0 to {MAX_DROP * (goal.high - goal.low):.2g} levels lower"
        else:
            self.targets = np.array([pair.level for pair in levelled(asked, goal.estimator)])
            self._second_targets = second.levels([pair.text for pair in asked]).numpy() if second else self.targets
            self.description = "references' levels"

    def measure(self, outputs: Sequence[str], sources: Sequence[str] | None = None) -> Metrics:
        """The metrics of an output for each request or, with no level error, for each of `sources`."""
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
    """`text`, then its ever shorter beginnings. In a script without spaces, each character is a word."""
    words, pieces, end = space_characters(text).split(), [], 0
    for word in words:
        start, end = end, text.index(word, end) + len(word)
        pieces.append(" " + word if start and text[start].isspace() else word)
    return [text, *("".join(pieces[:count]).rstrip(",;:.") + "." for count in range(len(words) - 1, 0, -1))]
