"""What the commands show. Users' text always goes in as `Text`, so that it is never read as markup."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from threading import Event, Thread

from rich import box, progress
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from textenv.agents.recipes.phases import PHASES, Progress

_SECONDS_BETWEEN_SAMPLES = 2.0
_SECONDS_BETWEEN_LINES = 30.0
_ROWS = {
    "reward": ("Mean reward", ".3f"),
    "valid": ("Valid sentences", ".1%"),
    "bleu_4": ("BLEU-4", ".3f"),
    "self_bleu_4": ("Self-BLEU-4", ".3f"),
    "distinct_2": ("Distinct-2", ".3f"),
    "sari": ("SARI", ".2f"),
    "sari_add": ("  added", ".1f"),
    "sari_keep": ("  kept", ".1f"),
    "sari_delete": ("  deleted", ".1f"),
    "rmse": ("Level RMSE", ".3f"),
    "second_rmse": ("  by the second estimator", ".3f"),
    "mae": ("Level MAE", ".3f"),
    "correlation": ("Level correlation", ".3f"),
    "level": ("Mean level", ".2f"),
    "hard_words": ("Words above the target", ".1%"),
    "sentence_length": ("Words in a sentence", ".1f"),
    "new_numbers": ("With a new number", ".1%"),
    "new_names": ("With a new name", ".1%"),
    "entailed": ("Source entails output", ".3f"),
    "entails": ("Output entails source", ".3f"),
    "accuracy": ("Accuracy", ".1%"),
    "neural_accuracy": ("  by the given classifier", ".1%"),
    "source_bleu": ("BLEU, source", ".1f"),
    "reference_bleu": ("BLEU, references", ".1f"),
    "geometric_mean": ("Geometric mean", ".1f"),
    "similarity": ("Similarity, source", ".3f"),
    "reference_similarity": ("Similarity, references", ".3f"),
    "unchanged": ("Unchanged", ".1%"),
    "length_ratio": ("Length over source's", ".2f"),
    "length": ("Mean length", ".1f"),
    "capped": ("Cut off at the limit", ".1%"),
    "copies": ("Copies", ".1%"),
    "near_copies": ("Near-copies", ".1%"),
    "perplexity": ("Perplexity", ".1f"),
    "frechet": ("Fréchet distance", ".4f"),
    "nll": ("Held-out NLL", ".3f"),
    "unknown": ("Unknown words", ".1%"),
    "texts": ("Texts", ",.0f"),
}


def notify(message: str) -> None:
    Console(stderr=True, soft_wrap=True).print(Text(message))


def measure_rows(columns: Mapping[str, Mapping[str, float]]) -> list[list[str]]:
    """Build a table row for each metric that some column has: its label, then its value in each column."""
    return [
        [label, *(_cell(metrics, key, form) for metrics in columns.values())]
        for key, (label, form) in _ROWS.items()
        if any(key in metrics for metrics in columns.values())
    ]


def _cell(metrics: Mapping[str, float], key: str, form: str) -> str:
    return " ± ".join(format(metrics[name], form) for name in (key, f"{key}_interval") if name in metrics)


def print_measures(title: str, columns: Mapping[str, Mapping[str, float]]) -> None:
    """Print a table to standard output, with a column of metrics under each heading."""
    table = Table("", box=box.SIMPLE_HEAD)
    for heading in columns:
        table.add_column(Text(heading), justify="right", overflow="fold")
    for row in measure_rows(columns):
        table.add_row(*row)
    print(title)
    Console(width=None if sys.stdout.isatty() else 400).print(table)


class TrainingDisplay:
    """A bar for each phase, the latest metrics and a few current samples.

    A log file gets a line at each stage and checkpoint, and the latest state every half minute.
    """

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._bars = progress.Progress(
            progress.TextColumn("{task.description:<14}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=self._console,
        )
        self._tasks: dict[str, progress.TaskID] = {}
        self._metrics: dict[str, float] = {}
        self._samples: Sequence[str] = ()
        self._next_sample = 0.0
        self._status = ""

    @contextmanager
    def shown(self) -> Iterator[None]:
        Thread(target=self._log_status, args=(ended := Event(),), daemon=True).start()
        try:
            with Live(self, console=self._console, refresh_per_second=2, redirect_stdout=False):
                yield
                self._status = ""
        finally:
            ended.set()

    def _log_status(self, ended: Event) -> None:
        """Log the status periodically. This runs in its own thread, since one stage or update can take minutes."""
        began = time.monotonic()
        while not self._console.is_terminal and not ended.wait(_SECONDS_BETWEEN_LINES):
            if self._status:
                notify(f"[{time.monotonic() - began:.0f} s] {self._status}")

    def announce(self, stage: str) -> None:
        self._status = stage
        if not self._console.is_terminal:
            notify(stage)

    def report(self, now: Progress) -> None:
        if not self._console.is_terminal:
            metrics = "  ".join(f"{name} {value:.3f}" for name, value in now.metrics.items())
            self._status = f"{PHASES[now.phase]} {now.step}/{now.steps}  {metrics}"
            if now.checkpoint:
                notify(self._status)
            return
        self._status = ""
        if now.phase not in self._tasks:
            self._tasks[now.phase] = self._bars.add_task(PHASES[now.phase], total=now.steps)
            self._metrics = {}
        self._bars.update(self._tasks[now.phase], completed=now.step)
        self._metrics = self._metrics | now.metrics
        if (began := time.monotonic()) > self._next_sample:  # Samples take at most a twentieth of the time.
            self._samples = now.sample(4)
            self._next_sample = began + max(_SECONDS_BETWEEN_SAMPLES, 20 * (time.monotonic() - began))

    def __rich__(self) -> Group:
        stage = [Text(self._status)] if self._status and self._console.is_terminal else []
        if not self._tasks:
            return Group(*stage)
        metrics = Table.grid(padding=(0, 2))
        metrics.add_column(style="cyan")
        metrics.add_column(justify="right")
        for name, value in self._metrics.items():
            metrics.add_row(Text(name), f"{value:.3f}")
        samples = (Text(sample, style="italic", no_wrap=True, overflow="ellipsis") for sample in self._samples)
        return Group(self._bars, "", metrics, "", *samples, *stage)
