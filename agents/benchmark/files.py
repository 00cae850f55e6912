"""Writing a benchmark's results: data, tables, samples and plots."""

import csv
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from textenv.agents.benchmark.results import Row, by_reward
from textenv.agents.benchmark.tables import latex, markdown

_X_AXES = {"tokens": "Training tokens", "seconds": "Training seconds", "kl": "KL from the starting policy (nats)"}


def write_results(rows: Sequence[Row], folder: Path) -> None:
    """Write each of `RESULT_FILES`."""
    (folder / "results.json").write_text(json.dumps(list(map(asdict, rows)), indent=1))
    _write_csv(folder / "results.csv", map(_final_metrics, rows))
    samples = (
        {"reward": row.reward, "agent": row.agent, "seed": seed, "text": text}
        for row in rows
        for seed, texts in row.samples.items()
        for text in texts
    )
    _write_csv(folder / "samples.csv", samples)
    (folder / "table.md").write_text(markdown(rows), "utf-8")
    (folder / "table.tex").write_text(latex(rows), "utf-8")
    _curves(rows).savefig(folder / "curves.png", dpi=110)


def _final_metrics(row: Row) -> dict[str, object]:
    names = {"reward": row.reward, "agent": row.agent, "seeds": row.seeds, "learning_rate": row.learning_rate}
    return {**names, **row.final, **{f"{name}_interval": row.final_intervals.get(name) for name in row.final}}


def _write_csv(path: Path, records: Iterable[dict[str, object]]) -> None:
    escaped = [{name: _cell(value) for name, value in record.items()} for record in records]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for record in escaped for name in record)))
        writer.writeheader()
        writer.writerows(escaped)


def _cell(value: object) -> object:
    """Escape a CSV cell, as a spreadsheet would run an expression such as `-repetition` as a formula."""
    return "'" + value if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _curves(rows: Sequence[Row]) -> Figure:
    """A row of three plots for each reward. The random agent would only stretch the scale, so it is left out."""
    groups, agents = by_reward(rows), list(dict.fromkeys(row.agent for row in rows if row.final["tokens"]))
    figure = Figure(figsize=(13, 3.3 * len(groups)), layout="constrained")
    grid = figure.subplots(len(groups), len(_X_AXES), squeeze=False, sharey="row")
    for (title, group), plots in zip(groups.items(), grid, strict=True):
        for axes, (unit, label) in zip(plots, _X_AXES.items(), strict=True):
            for row in group:
                if row.agent == "pretrained":
                    axes.axhline(row.final["return"], color="grey", linestyle="--", label=row.agent)
                elif row.final["tokens"] and unit in row.final:
                    x, y = ([point[name] for point in row.curve] for name in (unit, "return"))
                    colour = f"C{agents.index(row.agent)}"
                    axes.errorbar(
                        x, y, row.intervals, color=colour, marker="o", markersize=4, elinewidth=0.6, label=row.agent
                    )
            axes.set(xlabel=label, ylabel="Return")
            axes.set_title(title, parse_math=False)
            if unit != "kl":
                axes.set_xscale("log")
                axes.xaxis.set(
                    major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:,.10g}", minor_formatter=""
                )
        plots[0].legend(fontsize="small")
    return figure
