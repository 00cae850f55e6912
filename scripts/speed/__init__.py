"""`textenv speed`."""

import re
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import tyro
from rich import box
from rich.console import Console
from rich.table import Table

from textenv.errors import require
from textenv.scripts.display import notify
from textenv.scripts.speed import environments, hugging_face, learning, text
from textenv.scripts.speed.machine import describe_machine
from textenv.scripts.speed.races import Conditions, Result, measure

RACES = learning.RACES | hugging_face.RACES | environments.RACES | text.RACES


def speed(only: str = "", repeats: int = 3, device: str = "auto", data: str = "coco") -> None:
    """Time textenv and a peer on the same jobs, each in a process of its own. Run it on a quiet machine.

    Args:
        only: Run the jobs whose names match this regular expression.
        repeats: Timed runs of each job.
        device: 'auto' is CUDA when there is one.
        data: The text for BLEU: its training sentences against its test sentences.
    """
    chosen = {name: race for name, race in RACES.items() if re.search(only, name, re.IGNORECASE)}
    require(chosen and repeats >= 1, f"Choose 1 repeat or more, and some of these jobs: {'; '.join(RACES)}.")
    conditions = Conditions(device, data)
    print(describe_machine(conditions.device), end="\n\n", flush=True)
    table = Table("Job", "textenv", "Peer", "Its rate", "Ratio", "Over floor", "Peak", box=box.MARKDOWN)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as process:
        for name, race in chosen.items():
            try:
                cells = _cells(process.submit(measure, race, conditions, repeats).result())
            except ModuleNotFoundError as error:
                notify(f"{name} needs its peer, {error.name}: pip install 'textenv[speed]'")
                continue
            notify(f"{name}: {', '.join(filter(None, cells))}")
            table.add_row(name, *cells)
    Console(width=200).print(table)


def _cells(result: Result) -> list[str]:
    def rate(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    floor = f"{result.over_floor:.1f}×" if result.over_floor else ""
    peak = f"{result.peak_bytes / 1e9:.2f} GB" if result.peak_bytes else ""
    ratio = f"{result.ours / result.peer:.3g}×"
    return [f"{rate(result.ours)} {result.unit}/s", result.peer_name, rate(result.peer), ratio, floor, peak]


def main(arguments: Sequence[str]) -> None:
    tyro.cli(speed, prog="textenv speed", args=arguments)
