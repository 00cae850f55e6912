"""`textenv benchmark`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import tyro
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from textenv.agents.benchmark import Benchmark, Row, summarize, write_results
from textenv.runs.run import locked
from textenv.scripts.display import notify


def main(arguments: Sequence[str]) -> None:
    benchmark = tyro.cli(Benchmark, prog="textenv benchmark", args=arguments)
    sys.path.append(str(Path.cwd()))  # For an --env that names a module of the user's.
    rows = summarize(benchmark.trials(notify))
    with locked(benchmark.out):
        write_results(rows, benchmark.out)
    for reward in dict.fromkeys(row.reward for row in rows):
        _print_rows(reward or benchmark.env, [row for row in rows if row.reward == reward])
    notify(f"results.json, results.csv and curves.png are in {benchmark.out}")


def _print_rows(title: str, rows: list[Row]) -> None:
    headings = ("Return (95%)", "Self-BLEU-4", "Length", "Tokens", "Seconds")
    table = Table("Agent", *(Column(heading, justify="right") for heading in headings), box=box.SIMPLE_HEAD)
    for row in rows:
        final, interval = row.final, f" ± {row.intervals[-1]:.3f}" if row.intervals else ""
        metrics = (
            f"{final['self_bleu']:.3f}",
            f"{final['length']:.1f}",
            f"{final['tokens']:,.0f}",
            f"{final['seconds']:.1f}",
        )
        table.add_row(Text(row.agent), f"{final['return']:.3f}{interval}", *metrics)
    print(title)
    Console().print(table)
    ours = next((row for row in rows if row.agent == "reinforce"), None)
    untrained = next(row for row in rows if row.agent == "pretrained")
    learners = [row for row in rows if row.final["tokens"] and row.beats(untrained)]
    if not untrained.intervals:
        print("One seed cannot show that an agent beat the untrained policy. Give --seeds 3 or more.")
    elif not learners:
        print("No agent beat the untrained policy by more than the intervals.")
    for other in learners:
        if ours and ours in learners and other is not ours and (point := ours.reaches(other.final["return"])):
            time, tokens = (point[unit] / other.final[unit] for unit in ("seconds", "tokens"))
            print(
                f"reinforce has {other.agent}'s final return by {time:.0%} of its time and {tokens:.0%} of its tokens"
            )
    print()
