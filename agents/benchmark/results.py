"""From trials to a table, files and learning curves."""

import csv
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from scipy import stats

from textenv.agents.benchmark.trials import Trial


@dataclass(frozen=True)
class Row:
    """One agent on one reward, over its seeds.

    `curve` has the mean of each metric at each evaluation. `intervals` has the half-width of the return's 95%
    confidence interval at each, by Student's t, and is None with one seed.
    """

    reward: str
    agent: str
    seeds: int
    learning_rate: float
    curve: list[dict[str, float]]
    intervals: list[float] | None

    @property
    def final(self) -> dict[str, float]:
        return self.curve[-1]

    def beats(self, other: "Row") -> bool:
        """Whether its final return is higher, and the two intervals do not overlap. One seed cannot show that."""
        if not self.intervals or not other.intervals:
            return False
        return self.final["return"] - self.intervals[-1] > other.final["return"] + other.intervals[-1]

    def reaches(self, level: float) -> dict[str, float] | None:
        """The first evaluation with a mean return of `level` or more."""
        return next((point for point in self.curve if point["return"] >= level), None)


def summarize(trials: Sequence[Trial]) -> list[Row]:
    groups: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in trials:
        if not trial.tuning:
            groups[trial.reward, trial.agent].append(trial)
    return [_row(group) for group in groups.values()]


def _row(trials: list[Trial]) -> Row:
    first, seeds, names = trials[0], len(trials), list(trials[0].curve[0])
    metrics = np.array([[[point[name] for name in names] for point in trial.curve] for trial in trials])
    curve = [dict(zip(names, point, strict=True)) for point in metrics.mean(0).tolist()]
    intervals = None
    if seeds > 1:
        intervals = (stats.t.ppf(0.975, seeds - 1) * stats.sem(metrics[..., names.index("return")])).tolist()
    return Row(first.reward, first.agent, seeds, first.learning_rate, curve, intervals)


def write_results(rows: Sequence[Row], folder: Path) -> None:
    """Write `results.json`, `results.csv` and `curves.png`."""
    (folder / "results.json").write_text(json.dumps(list(map(asdict, rows)), indent=1))
    with (folder / "results.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["reward", "agent", "seeds", "learning_rate", *rows[0].final, "return_interval"])
        for row in rows:
            interval = row.intervals[-1] if row.intervals else ""
            names = _cell(row.reward), _cell(row.agent)
            writer.writerow([*names, row.seeds, row.learning_rate, *row.final.values(), interval])
    _curves(rows).savefig(folder / "curves.png", dpi=110)


def _cell(text: str) -> str:
    """Escape a CSV cell, as a spreadsheet would run an expression such as `-repetition` as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _curves(rows: Sequence[Row]) -> Figure:
    """A row of two plots for each reward. The random agent would only stretch the scale, so it is left out."""
    rewards = list(dict.fromkeys(row.reward for row in rows))
    agents = list(dict.fromkeys(row.agent for row in rows if row.final["tokens"]))
    figure = Figure(figsize=(10, 3.3 * len(rewards)), layout="constrained")
    for reward, pair in zip(rewards, figure.subplots(len(rewards), 2, squeeze=False, sharey="row"), strict=True):
        for axes, unit in zip(pair, ("tokens", "seconds"), strict=True):
            for row in rows:
                if row.reward != reward or row.agent == "random":
                    continue
                if not row.final["tokens"]:
                    axes.axhline(row.final["return"], color="grey", linestyle="--", label=row.agent)
                    continue
                x, y = ([point[name] for point in row.curve] for name in (unit, "return"))
                colour = f"C{agents.index(row.agent)}"
                axes.errorbar(
                    x, y, row.intervals, color=colour, marker="o", markersize=4, elinewidth=0.6, label=row.agent
                )
            axes.set(xlabel=f"Training {unit}", ylabel="Return", xscale="log")
            axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:,.10g}", minor_formatter="")
            axes.set_title(reward or "The env's own reward", parse_math=False)
        pair[0].legend(fontsize="small")
    return figure
