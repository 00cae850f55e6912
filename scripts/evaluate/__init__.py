"""`textenv evaluate`. It builds the agents, and shows what the run's task measures of them."""

import json
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import tyro

from textenv.agents.agent import Agent
from textenv.backend.devices import resolve_device
from textenv.data import load_levels
from textenv.errors import require
from textenv.metrics import level_errors
from textenv.metrics.intervals import Metrics, with_intervals
from textenv.runs import Run
from textenv.scripts.display import notify, print_measures
from textenv.scripts.evaluate.flags import Evaluate
from textenv.scripts.evaluate.report import write_report
from textenv.scripts.evaluate.reward import reported_reward
from textenv.tasks import task_for
from textenv.tasks.evaluation.base import Evaluation, Report


def main(arguments: Sequence[str]) -> None:
    command = tyro.cli(Evaluate, prog="textenv evaluate", args=arguments)
    require(command.runs and command.temperatures, "Give a run folder: textenv evaluate RUN")
    require(command.number is None or command.number >= 2, "Measure two texts or more.")
    run = Run(command.runs[0])
    if run.recipe == "difficulty":
        _print(command, _evaluate_estimators(command, run))
        return
    task = task_for(run.goal() if run.has("goal") else None, tokenizer=run)
    corpus, split = command.corpus(run, task.load_data)
    flags = ("number", "temperatures", "self_bleu", "outputs", "second_estimator", "classifier", "seed")
    evaluation = Evaluation(
        runs=[Run(path) for path in command.runs],
        corpus=corpus,
        split=split,
        agents=lambda: ((str(path), command.agent(Run(path), command.seed)) for path in command.runs),
        stages=partial(_stages, command),
        reward=partial(reported_reward, command.reward, run),
        notify=notify,
        judges=command.judges(),
        device=resolve_device(command.device),
        **{name: getattr(command, name) for name in flags},
    )
    _print(command, report := task.evaluate(evaluation))
    write_report(path := command.html or run.path / "report.html", str(run.path), report)
    notify(f"The report is {path}")


def _stages(command: Evaluate) -> Iterator[tuple[str, Agent]]:
    """The other runs; then the first one before RL, after it, and with the controller if that is asked for."""
    run = Run(command.runs[0])
    stages = {str(path): (Run(path), "policy") for path in command.runs[1:]}
    if run.has("pretrained") and run.record["settings"]["rl_steps"]:
        stages |= {"Before RL": (run, "pretrained"), "After RL": (run, "policy")}
    else:
        stages[str(run.path)] = run, "policy"
    for name, (folder, weights) in stages.items():
        notify(f"Generating: {name}")
        yield name, (agent := Agent.of_run(folder, weights, command.seed, command.device))
    if command.mpc:
        notify("Generating: Controller")
        yield "Controller", command.steered(agent, run)


def _evaluate_estimators(command: Evaluate, run: Run) -> Report:
    """The level errors of difficulty runs, which have no policy and so no task."""
    corpus, split = command.corpus(run, load_levels)
    texts, right = [e.text for e in corpus.split(split)], np.array([e.level for e in corpus.split(split)])

    def measure(levels: np.ndarray) -> Metrics:
        return with_intervals(lambda rows: level_errors(levels[rows], right[rows]), range(len(texts)))

    estimators = {str(path): Run(path).estimator().to(resolve_device(command.device)) for path in command.runs}
    columns = {name: measure(estimator.levels(texts).numpy()) for name, estimator in estimators.items()}
    return Report({f"{corpus.source}: {len(texts):,} {split} sentences": columns})


def _print(command: Evaluate, report: Report) -> None:
    if command.json:
        print(json.dumps(report.json or report.tables))
    else:
        for title, columns in report.tables.items():
            print_measures(f"{title}: {report.description}" if report.description else title, columns)
