"""`textenv sample`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Annotated

import tyro

from textenv.agents import MpcSettings
from textenv.agents.agent import Agent
from textenv.backend.seeding import seed_or_random
from textenv.data import read_lines
from textenv.data.tables import File, read_table
from textenv.errors import InputError, require
from textenv.runs import Run
from textenv.scripts.display import notify
from textenv.scripts.writer import Writer
from textenv.tasks.base import Rewrite

MAX_TEXTS = 10_000_000
_BATCH_SIZE, _LINES_LISTED = 1000, 100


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
    """A text to rewrite. A simplifier takes a whole paragraph."""
    input: str | None = None
    """A file with a prompt or a source on each line. The output keeps its order and its blank lines. A table can
    give each row its target: FILE#text=HEADING,target=HEADING."""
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
    lines, targets = _read_input(command) if command.input else ([command.source or command.prompt], [command.target])
    number = (1 if command.input or rewrites else 10) if command.number is None else command.number
    require(number >= 1, f"Ask for one text or more, not {number}.")
    total = number * len(lines)
    require(total <= MAX_TEXTS, f"A command writes at most {MAX_TEXTS:,} texts, not {total:,}. Lower -n.")
    best_guess = rewrites and number == 1 and command.temperature is None
    agent = command.agent(run, seed_or_random(0 if best_guess and command.seed is None else command.seed))
    if command.input:
        _check_input(command.input, lines, targets, agent, any_length=run.record.get("env", {}).get("max_new_tokens"))
    temperature = 1.0 if command.temperature is None and not best_guess else command.temperature
    requests, levels, above = (row for row in range(len(lines)) for _ in range(number)), list[float](), list[str]()
    while batch := list(islice(requests, _BATCH_SIZE)):
        rows = [row for row in batch if lines[row] or not command.input]
        given, asked = [lines[row] for row in rows], [targets[row] for row in rows]
        results = _outputs(agent, given, asked, temperature) if rows else []
        levels += [result.level for result in results if result.level is not None]
        above += [f"{row + 1} ({each.level:.1f})" for row, each in zip(rows, results, strict=True) if each.above_target]
        texts = (result.text for result in results)
        outputs = (next(texts) if lines[row] or not command.input else "" for row in batch)
        print("\n".join(" ".join(text.split()) for text in outputs), flush=True)
    if levels:
        notify(f"Level reached: {fmean(levels):.1f}" + " on average" * (len(levels) > 1) + ".")
    if above:
        more = f" and {len(above) - _LINES_LISTED:,} more" * (len(above) > _LINES_LISTED)
        notify(f"Lines that stayed above their target, with their levels: {', '.join(above[:_LINES_LISTED])}{more}.")


def _outputs(agent: Agent, lines: list[str], targets: list[str | None], temperature: float | None) -> list[Rewrite]:
    if agent.policy.goal:
        return agent.rewrite(lines, targets, temperature=temperature)
    require(not any(targets), "This run takes a prompt, and no source or target.")
    return list(map(Rewrite, agent.generate(prompt=lines, temperature=temperature)))


def _read_input(command: Sample) -> tuple[list[str], list[str | None]]:
    """Each line, and its target: that of its row, or else --target."""
    file = File.of(command.input or "")
    if "target" not in file.named("text"):
        lines = read_lines(command.input or "", keep_blank=True)
        return lines, [command.target] * len(lines)
    rows = [cells for _, cells in read_table(file, ["text"], ["target"], keep_blank=True)[1]]
    return [text for text, _ in rows], [target or command.target for _, target in rows]


def _check_input(name: str, lines: list[str], targets: list[str | None], agent: Agent, *, any_length: bool) -> None:
    """Refuse a line that is too long, or a bad target, before anything is written."""
    numbered = () if any_length else enumerate(lines, start=1)
    parts = [(number, part) for number, line in numbered for part in agent.task.parts(line)]
    for (number, part), ids in zip(parts, agent.policy.vocabulary.encode_all([p for _, p in parts]), strict=True):
        require(
            len(ids) < agent.max_length,
            f"{name}, line {number}, has {len(ids)} tokens in {part[:40]!r}..., and this run takes "
            f"{agent.max_length - 1}. Split it, or train with a higher --max-length: a new word can take many tokens.",
        )
    for target in dict.fromkeys(filter(None, targets)) if agent.policy.goal else ():
        try:
            agent.task.pose(["a"], target)
        except InputError as error:
            raise InputError(f"{name}, line {targets.index(target) + 1}: {error}") from error


def main(arguments: Sequence[str]) -> None:
    sample(tyro.cli(Sample, prog="textenv sample", args=arguments))
