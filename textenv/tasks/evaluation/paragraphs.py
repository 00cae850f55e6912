"""Metrics of simplified paragraphs, against people's rewrites for the same targets."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from textenv.data import Example, read_lines
from textenv.data.corpus import spread
from textenv.data.facts import new_names, new_numbers
from textenv.data.sentences import split_sentences
from textenv.data.word_list import WORD
from textenv.errors import require
from textenv.metrics.edits import SariParts, sari_counts
from textenv.metrics.intervals import Metrics, with_intervals
from textenv.tasks.evaluation.base import Evaluation, Judges, Report
from textenv.tasks.evaluation.rewrites import REWRITES
from textenv.tasks.levels import Levels


def are_paragraphs(pairs: Sequence[Example]) -> bool:
    """Whether the pairs have targets, and most of their sources have several sentences."""
    sample = spread(pairs, 200)
    return pairs[0].level is not None and 2 * sum(len(split_sentences(p.source)) > 1 for p in sample) > len(sample)


def evaluate_paragraphs(evaluation: Evaluation, goal: Levels) -> Report:
    """A table for each target, and the first run's rewrites."""
    every = evaluation.corpus.split(evaluation.split)
    rows = spread(range(len(every)), evaluation.number or REWRITES)
    pairs, systems = [every[row] for row in rows], {}
    for file in evaluation.outputs:
        lines = read_lines(file, keep_blank=True)
        require(len(lines) == len(every), f"{file} has {len(lines)} lines, and the split has {len(every)} rows.")
        systems[Path(file).name] = [lines[row] for row in rows]
    sources, targets = [pair.source for pair in pairs], [pair.level or 0.0 for pair in pairs]
    for name, agent in evaluation.agents():
        evaluation.notify(f"Rewriting: {name}")
        systems[name] = [rewrite.text for rewrite in agent.rewrite(sources, targets)]
    baselines, tables = {"Copy": sources, "References": [pair.text for pair in pairs]}, {}
    for target in sorted(set(targets)):
        places = [place for place, each in enumerate(targets) if each == target]
        evaluation.notify(f"Measuring target {target:g}")
        tables[f"{len(places):,} {evaluation.split} paragraphs at target {target:g}"] = {
            name: _measure(
                [pairs[place] for place in places],
                [texts[place] for place in places],
                goal,
                Judges() if name in baselines else evaluation.judges,
            )
            for name, texts in (baselines | systems).items()
        }
    shown = list(zip(sources, targets, systems[str(evaluation.runs[0].path)], strict=True))
    return Report(
        tables,
        rewrites=[(source, f"target {target:g}", text) for source, target, text in shown],
        hard_words=[{*goal.hard_words(f"{source} {text}", target)} for source, target, text in shown],
    )


def _measure(pairs: Sequence[Example], outputs: Sequence[str], goal: Levels, judges: Judges) -> Metrics:
    sources, target = [pair.source for pair in pairs], pairs[0].level or 0.0
    edits, general = sari_counts(sources, outputs, [[pair.text] for pair in pairs]), judges.of(sources, outputs)
    means = {
        "level": goal.estimator.levels(outputs).numpy(),
        "new_numbers": np.array(list(map(bool, map(new_numbers, sources, outputs)))),
        "new_names": np.array(list(map(bool, map(new_names, sources, outputs)))),
    }
    found = [(WORD.findall(text), goal.hard_words(text, target), split_sentences(text)) for text in outputs]
    counts = np.array([list(map(len, each)) for each in found])

    def measure(rows: np.ndarray) -> Metrics:
        words, hard, sentences = counts[rows].sum(0).tolist()
        metrics = {"sari": SariParts.of(edits[rows]).score, "sentence_length": words / max(1, sentences)}
        metrics |= {"hard_words": hard / max(1, words)} if goal.words else {}
        return metrics | {name: float(values[rows].mean()) for name, values in means.items()} | general(rows)

    return with_intervals(measure, sources)
