"""`textenv sample`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import tyro

from textenv.agents import MpcSettings
from textenv.backend.seeding import seed_or_random
from textenv.data import read_lines
from textenv.errors import require
from textenv.runs import Run
from textenv.scripts.writer import Writer

MAX_TEXTS = 10_000_000
_BATCH_SIZE = 1000


@dataclass(frozen=True, kw_only=True)
class Sample(Writer):
    """Write or rewrite texts with a run, one on each line."""

    run: tyro.conf.Positional[Path]
    """The run folder."""
    number: Annotated[int | None, tyro.conf.arg(aliases=["-n"])] = None
    """How many texts for each prompt or source. The default is 10, or 1 with --input or --source. A command writes
    at most 10,000,000 in all."""
    prompt: str = ""
    """How every text begins."""
    source: str = ""
    """A sentence to rewrite."""
    input: str | None = None
    """A file with a prompt or a source on each line. The output keeps its order and its blank lines."""
    target: str | None = None
    """The level or the style to rewrite in. The default level is the run's step below each source's."""
    temperature: float | None = None
    """Lower is safer and less varied. 0 is greedy. The default is 1, or the best guess for a single rewrite."""
    seed: int | None = None
    """The same seed gives the same texts. The default is a new one each time, or 0 for a single rewrite."""


def sample(command: Sample) -> None:
    given = [text for text in (command.prompt, command.source, command.input) if text]
    require(len(given) < 2, "Give one of --prompt, --source and --input, not both.")
    require(command.mpc or not command.reward, "--reward steers the controller, so it needs --mpc.")
    require(command.mpc or command.controller == MpcSettings(), "The controller's settings need --mpc.")
    run = Run(command.run)
    rewrites = run.has("goal")
    require(
        not rewrites or command.input or command.source, "This run rewrites. Give it --input FILE or --source TEXT."
    )
    require(rewrites or not command.source, "This run writes from nothing. Give it a --prompt, and no --source.")
    lines = read_lines(command.input, keep_blank=True) if command.input else [command.source or command.prompt]
    any_length = run.record.get("env", {}).get("max_new_tokens")
    for number, row in enumerate(run.vocabulary.encode_all(lines) if command.input and not any_length else (), start=1):
        require(
            len(row) < run.max_length,
            f"{command.input}, line {number}, has {len(row)} tokens, and this run takes {run.max_length - 1}. "
            "Split it into sentences, or train with a higher --max-length: a new word can take many tokens.",
        )
    number = (1 if command.input or rewrites else 10) if command.number is None else command.number
    require(number >= 1, f"Ask for one text or more, not {number}.")
    total = number * len(lines)
    require(total <= MAX_TEXTS, f"A command writes at most {MAX_TEXTS:,} texts, not {total:,}. Lower -n.")
    best_guess = rewrites and number == 1 and command.temperature is None
    agent = command.agent(run, seed_or_random(0 if best_guess and command.seed is None else command.seed))
    temperature = 1.0 if command.temperature is None and not best_guess else command.temperature
    requests = (line for line in lines for _ in range(number))
    while batch := list(islice(requests, _BATCH_SIZE)):
        filled = [line for line in batch if line or not command.input]
        asked: dict[str, Any] = {"source" if rewrites else "prompt": filled}
        texts = iter(agent.generate(target=command.target, temperature=temperature, **asked) if filled else ())
        outputs = (next(texts) if line or not command.input else "" for line in batch)
        print("\n".join(" ".join(text.split()) for text in outputs), flush=True)


def main(arguments: Sequence[str]) -> None:
    sample(tyro.cli(Sample, prog="textenv sample", args=arguments))
