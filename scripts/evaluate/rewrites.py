"""`textenv evaluate` for a simplifier, for style transfer and for a difficulty estimator."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from textenv.agents.agent import Agent
from textenv.backend.devices import resolve_device
from textenv.data import Corpus, Example, load_levels, load_pairs, load_styles, read_lines
from textenv.data.corpus import spread
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.metrics import level_errors
from textenv.metrics.intervals import Metrics, with_intervals
from textenv.metrics.pretrained import TextClassifier
from textenv.networks import Goal
from textenv.runs import Run
from textenv.scripts.display import notify, print_measures
from textenv.scripts.evaluate.flags import Evaluate
from textenv.scripts.evaluate.report import reached_against_asked, write_rewrites_report
from textenv.scripts.evaluate.reward import mean_reward, reported_reward
from textenv.tasks.estimators import load_estimator
from textenv.tasks.evaluation.simplification import SimplificationEvaluator
from textenv.tasks.evaluation.transfer import TransferEvaluator
from textenv.tasks.levels import Levels
from textenv.tasks.pairs import demonstrations
from textenv.tokenization.rows import Rows
from textenv.tokenization.vocabulary import space_characters

_REWRITES, _EXAMPLES_SHOWN, _LADDER_SOURCES, _LADDER_RUNGS = 1000, 20, 100, 6

Tables = dict[str, dict[str, Metrics]]


@dataclass
class _Results:
    """Tables by title, and what the report shows: (source, target, output) and a plot."""

    tables: Tables = field(default_factory=dict)
    examples: list[tuple[str, str, str]] = field(default_factory=list)
    plot: Figure | None = None


def evaluate(command: Evaluate, run: Run) -> None:
    goal = run.goal()
    results = _simplification(command, run, goal) if isinstance(goal, Levels) else _transfer(command, run)
    _print(command, results.tables)
    examples = spread(results.examples, _EXAMPLES_SHOWN)
    write_rewrites_report(command.report_path(run), str(run.path), results.tables, results.plot, examples)
    notify(f"The report is {command.report_path(run)}")


def evaluate_estimators(command: Evaluate, run: Run) -> None:
    corpus, split = command.corpus(run, load_levels)
    texts, right = [e.text for e in corpus.split(split)], np.array([e.level for e in corpus.split(split)])

    def measure(levels: np.ndarray) -> Metrics:
        return with_intervals(lambda rows: level_errors(levels[rows], right[rows]), range(len(texts)))

    estimators = {str(path): Run(path).estimator().to(resolve_device(command.device)) for path in command.runs}
    columns = {name: measure(estimator.levels(texts).numpy()) for name, estimator in estimators.items()}
    _print(command, {f"{corpus.source}: {len(texts):,} {split} sentences": columns})


def _simplification(command: Evaluate, run: Run, goal: Levels) -> _Results:
    corpus, split = command.corpus(run, load_pairs)
    estimator, relabel = goal.estimator.to(resolve_device(command.device)), run.relabels
    second = load_estimator(command.second_estimator) if command.second_estimator else None
    listed, pairs = _usable(command, corpus.split(split))
    count = command.number or _REWRITES
    evaluator = SimplificationEvaluator(pairs, estimator, count, command.judges(), second, relabel=relabel)
    sources, targets, every = evaluator.sources, evaluator.targets.tolist(), spread(list(evaluator.references), count)
    asked = [Example("", source, level=target) for source, target in zip(sources, targets, strict=True)]
    known, real = Corpus([*corpus.train, *pairs]), [pair.text for pair in corpus.train]
    reward = _reward_measure(command, run, goal, asked, estimator=estimator, pairs=known, data=real)
    aimed, by_default = {"Copy": sources, "Truncate": evaluator.truncated()}, {"Copy": every}
    ladder: dict[str, Metrics] = {}
    for name, agent in _agents(command):
        aimed[name] = agent.generate(source=sources, target=targets)
        if not hasattr(agent, "reward"):  # The controller has the table above to itself: it is many times slower.
            by_default[name], last = agent.generate(source=every), agent
    for level in np.linspace(goal.low, goal.high, _LADDER_RUNGS).tolist():
        outputs = last.generate(source=spread(every, _LADDER_SOURCES), target=level)
        words = float(np.mean([len(space_characters(output).split()) for output in outputs]))
        ladder[f"{level:.3g}"] = {"level": estimator.levels(outputs).mean().item(), "length": words}
    by_default |= _other_systems(command, listed, every)
    labels = "model-labelled levels" if relabel or pairs[0].level is None else "levels"
    tables = {
        f"{len(sources):,} {split} references' {labels}": {
            name: evaluator.measure(texts) | reward(texts) for name, texts in aimed.items()
        },
        f"{len(every):,} {split} sources, with no target": {
            n: evaluator.measure(t, every) for n, t in by_default.items()
        },
        "The same sources at each target": ladder,
    }
    plot = reached_against_asked(targets, {name: estimator.levels(aimed[name]).tolist() for name in list(aimed)[2:]})
    shown = zip(sources, (f"level {target:.1f}" for target in targets), list(aimed.values())[-1], strict=True)
    return _Results(tables, list(shown), plot)


def _transfer(command: Evaluate, run: Run) -> _Results:
    corpus, split = command.corpus(run, load_styles)
    classifier = TextClassifier(command.classifier, resolve_device(command.device)) if command.classifier else None
    listed, held_out = _usable(command, corpus.split(split))
    evaluator = TransferEvaluator(corpus.train, held_out, command.number or _REWRITES, command.judges(), classifier)
    sources, targets = evaluator.sources, evaluator.targets
    asked = [Example("", source, style=target) for source, target in zip(sources, targets, strict=True)]
    real = [example.text for example in corpus.train]
    reward = _reward_measure(command, run, run.goal(), asked, examples=Corpus(corpus.train), data=real)
    outputs = {name: agent.generate(source=sources, target=targets) for name, agent in _agents(command)}
    shown = list(zip(sources, targets, list(outputs.values())[-1], strict=True))
    outputs = {"Copy": sources} | outputs | _other_systems(command, listed, sources)
    columns = {name: evaluator.measure(texts) | reward(texts) for name, texts in outputs.items()}
    return _Results({f"{len(sources):,} {split} sentences": columns}, shown)


def _reward_measure(
    command: Evaluate, run: Run, goal: Goal, asked: list[Example], **context: object
) -> Callable[[Sequence[str]], Metrics]:
    """A function from an output for each of `asked` to their mean reward."""

    def episodes(outputs: Sequence[str]) -> Episodes:
        written = [request._replace(text=output) for request, output in zip(asked, outputs, strict=False)]
        return demonstrations(run.vocabulary, goal, written, run.max_length).to(resolve_device(command.device))

    reward = reported_reward(command.reward, run, episodes([asked[0].source]), goal=goal, **context)
    return lambda outputs: mean_reward(reward, episodes(outputs))


def _agents(command: Evaluate) -> Iterator[tuple[str, Agent]]:
    """The other runs; then the first one before RL, after it, and with the controller if that is asked for."""
    run = Run(command.runs[0])
    stages = {str(path): (Run(path), "policy") for path in command.runs[1:]}
    if run.has("pretrained") and run.record["settings"]["rl_steps"]:
        stages |= {"Before RL": (run, "pretrained"), "After RL": (run, "policy")}
    else:
        stages[str(run.path)] = run, "policy"
    for name, (folder, weights) in stages.items():
        notify(f"Rewriting: {name}")
        yield name, (agent := Agent(folder.policy(weights), folder.max_length, command.seed, command.device))
    if command.mpc:
        notify("Rewriting: Controller")
        yield "Controller", command.steered(agent, run)


def _other_systems(command: Evaluate, every: list[str], wanted: list[str]) -> dict[str, list[str]]:
    """Their outputs for the `wanted` sources, from files that have a line for `every` one."""
    systems = {}
    for file in command.outputs:
        lines = read_lines(file, keep_blank=True)
        require(len(lines) == len(every), f"{file} has {len(lines)} lines, and the split has {len(every)} sources.")
        outputs = dict(zip(every, lines, strict=True))
        systems[Path(file).name] = [outputs[source] for source in wanted]
    return systems


def _usable(command: Evaluate, examples: list[Example]) -> tuple[list[str], list[Example]]:
    """All the sources in order, and the examples whose source every run can take."""
    sources, runs = list(dict.fromkeys(e.source or e.text for e in examples)), map(Run, command.runs)
    fits = np.all([Rows.of(run.vocabulary, sources).lengths < run.max_length for run in runs], axis=0)
    require(fits.any(), "Every source of this split is too long.")
    if not fits.all():
        notify(f"Left out {sum(~fits):,} of {len(sources):,} sources: too long for a run.")
    kept = set(compress(sources, fits))
    return sources, [example for example in examples if (example.source or example.text) in kept]


def _print(command: Evaluate, tables: Tables) -> None:
    if command.json:
        print(json.dumps(tables))
    for title, columns in {} if command.json else tables.items():
        print_measures(title, columns)
