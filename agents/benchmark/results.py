"""From trials to means with intervals, and to what those show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import stats

from textenv.agents.benchmark.trials import Trial


@dataclass(frozen=True)
class Row:
    """One agent on one reward, over its seeds.

    Attributes:
        curve: The mean of each metric at each evaluation.
        intervals: The half-width of the return's 95% confidence interval at each, by Student's t. None with one seed.
        final_intervals: The same for every metric, at the last evaluation. Empty with one seed.
        samples: By seed, the first texts of the last evaluation.
        rates_tried: The learning rates that `learning_rate` was the best of.
    """

    reward: str
    agent: str
    seeds: int
    learning_rate: float
    curve: list[dict[str, float]]
    intervals: list[float] | None
    final_intervals: dict[str, float]
    samples: dict[int, list[str]]
    rates_tried: list[float]

    @property
    def final(self) -> dict[str, float]:
        return self.curve[-1]

    def passes(self, other: "Row") -> dict[str, float] | None:
        """The evaluation from which on its return's interval lies wholly above `other`'s final one, if there is one."""
        if not self.intervals or not other.intervals:
            return None
        level, first = other.final["return"] + other.intervals[-1], None
        for point, interval in zip(self.curve, self.intervals, strict=True):
            first = (first or point) if point["return"] - interval > level else None
        return first

    def beats(self, other: "Row") -> bool:
        """Whether its final return is higher, and the two intervals do not overlap. One seed cannot show that."""
        return self.passes(other) is not None

    def at_kl(self, kl: float, untrained: "Row") -> tuple[float, float]:
        """The return and its interval where its KL first reached `kl`, interpolated between evaluations."""
        kls, returns = ([point[name] for point in (untrained.final, *self.curve)] for name in ("kl", "return"))
        intervals = [*(untrained.intervals or [np.nan]), *(self.intervals or [np.nan] * len(self.curve))]
        after = next(place for place in range(1, len(kls)) if kls[place] >= kl)
        span = slice(after - 1, after + 1)
        return float(np.interp(kl, kls[span], returns[span])), float(np.interp(kl, kls[span], intervals[span]))


def summarize(trials: Sequence[Trial]) -> list[Row]:
    groups: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in trials:
        groups[trial.reward, trial.agent].append(trial)
    return [_row(group) for group in groups.values()]


def _row(group: list[Trial]) -> Row:
    trials, rates = [each for each in group if not each.tuning], [each.learning_rate for each in group if each.tuning]
    first, seeds = trials[0], len(trials)
    names = [name for name in first.curve[0] if all(name in trial.curve[0] for trial in trials)]
    metrics = np.array([[[point[name] for name in names] for point in trial.curve] for trial in trials])
    curve = [dict(zip(names, point, strict=True)) for point in metrics.mean(0).tolist()]
    intervals, final = None, {}
    if seeds > 1:
        widths = stats.t.ppf(0.975, seeds - 1) * metrics.std(0, ddof=1) / seeds**0.5
        intervals, final = widths[:, names.index("return")].tolist(), dict(zip(names, widths[-1].tolist(), strict=True))
    samples = {trial.seed: trial.samples for trial in trials}
    return Row(first.reward, first.agent, seeds, first.learning_rate, curve, intervals, final, samples, rates)


def by_reward(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """The rows of each reward, under its title."""
    return {row.reward or "The env's own reward": [r for r in rows if r.reward == row.reward] for row in rows}


def findings(rows: Sequence[Row]) -> Iterator[str]:
    """Sentences on one reward's rows. A difference is claimed only where the intervals do not overlap."""
    if not (untrained := next((row for row in rows if row.agent == "pretrained"), None)):
        return
    learners = [row for row in rows if row.final["tokens"] and row.beats(untrained)]
    if not untrained.intervals:
        yield "One seed cannot show that an agent beat the untrained policy. Give --seeds 3 or more."
    elif not learners:
        yield "No agent beat the untrained policy by more than the intervals."
    else:
        yield f"Above the untrained policy by more than the intervals: {', '.join(row.agent for row in learners)}."
    for row, other in permutations(learners, 2):
        if point := row.passes(other):
            time, tokens = (point[unit] / other.final[unit] for unit in ("seconds", "tokens"))
            known = "kl" in point and "kl" in other.final
            kl = f", at a KL of {point['kl']:.2f} against {other.final['kl']:.2f}" if known else ""
            shares = f"{time:.0%} of its time and {tokens:.0%} of its tokens"
            yield f"{row.agent} passed {other.agent}'s final return by {shares}{kl}."
    first, *others = [row for row in learners if row.final.get("kl", 0) > 0] or [untrained]
    for other in others:
        common = min(first.final["kl"], other.final["kl"])
        ours, theirs = ("{:.3f} ± {:.3f}".format(*row.at_kl(common, untrained)) for row in (first, other))
        yield f"At a KL of {common:.2f}, which both reached, {first.agent} had {ours} and {other.agent} {theirs}."
    for row in rows:
        if row.rates_tried and row.learning_rate in (min(row.rates_tried), max(row.rates_tried)):
            yield f"{row.agent}'s best learning rate, {row.learning_rate:g}, is at an edge of those tried. Add more."
