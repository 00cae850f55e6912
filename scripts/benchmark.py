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
from textenv.agents.benchmark.results import by_reward, findings
from textenv.agents.benchmark.tables import cells
from textenv.agents.benchmark.trials import RESULT_FILES
from textenv.runs.run import locked
from textenv.scripts.display import notify


def main(arguments: Sequence[str]) -> None:
    benchmark = tyro.cli(Benchmark, prog="textenv benchmark", args=arguments)
    sys.path.append(str(Path.cwd()))  # For an --env that names a module of the user's.
    rows = summarize(benchmark.trials(notify))
    with locked(benchmark.out):
        write_results(rows, benchmark.out)
    for title, group in by_reward(rows).items():
        _print_rows(title, group)
    notify(f"{', '.join(RESULT_FILES)} are in {benchmark.out}")


def _print_rows(title: str, rows: list[Row]) -> None:
    (first, *headings), *body = cells(rows)
    columns = (Column(Text(heading), justify="right", overflow="fold") for heading in headings)
    table = Table(Column(first, overflow="fold"), *columns, box=box.SIMPLE_HEAD)
    for line in body:
        table.add_row(*map(Text, line))
    print(title)
    console = Console()
    (console if console.is_terminal else Console(width=1000)).print(table)
    print(*findings(rows), "", sep="\n")
