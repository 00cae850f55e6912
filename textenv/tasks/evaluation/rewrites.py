"""What the evaluations of the rewriting tasks share."""

from collections.abc import Callable, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from textenv.data import Corpus, Example, read_lines
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.metrics.intervals import Metrics
from textenv.tasks.evaluation.base import Evaluation, mean_reward
from textenv.tasks.pairs import demonstrations
from textenv.tasks.rewriting import RewritingTask
from textenv.tokenization.rows import Rows

REWRITES = 1000


def reward_metric(
    task: RewritingTask, evaluation: Evaluation, asked: list[Example], data: Corpus
) -> Callable[[Sequence[str]], Metrics]:
    """A function from an output for each of `asked` to their mean reward. The reward's plug-ins are given `data`."""

    def episodes(outputs: Sequence[str]) -> Episodes:
        written = [request._replace(text=output) for request, output in zip(asked, outputs, strict=False)]
        return demonstrations(task.vocabulary, task.goal, written, task.max_length).to(evaluation.device)

    with_data = type(task)(tokenizer=task.run, goal=task.goal, data=data)
    reward = evaluation.reward(with_data.make_reward, episodes([asked[0].source]))
    return lambda outputs: mean_reward(reward, episodes(outputs))


def other_systems(evaluation: Evaluation, every: list[str], wanted: list[str]) -> dict[str, list[str]]:
    """Other systems' outputs for the `wanted` sources, from files that have a line for `every` one."""
    systems = {}
    for file in evaluation.outputs:
        lines = read_lines(file, keep_blank=True)
        require(len(lines) == len(every), f"{file} has {len(lines)} lines, and the split has {len(every)} sources.")
        outputs = dict(zip(every, lines, strict=True))
        systems[Path(file).name] = [outputs[source] for source in wanted]
    return systems


def usable(evaluation: Evaluation, examples: list[Example]) -> tuple[list[str], list[Example]]:
    """All the sources in order, and the examples whose source every run can take."""
    sources, runs = list(dict.fromkeys(e.source or e.text for e in examples)), evaluation.runs
    fits = np.all([Rows.of(run.vocabulary, sources).lengths < run.max_length for run in runs], axis=0)
    require(fits.any(), "Every source of this split is too long.")
    if not fits.all():
        evaluation.notify(f"Left out {sum(~fits):,} of {len(sources):,} sources: too long for a run.")
    kept = set(compress(sources, fits))
    return sources, [example for example in examples if (example.source or example.text) in kept]
