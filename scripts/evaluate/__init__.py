"""`textenv evaluate`. What it measures depends on the run's task."""

from collections.abc import Sequence

import tyro

from textenv.errors import require
from textenv.runs import Run
from textenv.scripts.evaluate import generation, rewrites
from textenv.scripts.evaluate.flags import Evaluate


def main(arguments: Sequence[str]) -> None:
    command = tyro.cli(Evaluate, prog="textenv evaluate", args=arguments)
    require(command.runs and command.temperatures, "Give a run folder: textenv evaluate RUN")
    require(command.number is None or command.number >= 2, "Measure two texts or more.")
    run = Run(command.runs[0])
    if run.recipe == "difficulty":
        rewrites.evaluate_estimators(command, run)
    elif run.has("goal"):
        rewrites.evaluate(command, run)
    else:
        generation.evaluate(command, run)
