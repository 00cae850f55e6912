"""The HTML report of `textenv evaluate`: one file, with no scripts and nothing to fetch."""

import base64
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from textenv.data.corpus import spread
from textenv.data.word_list import WORD
from textenv.episodes import Episodes
from textenv.metrics.intervals import Metrics
from textenv.plugins import Reward
from textenv.scripts.display import measure_rows
from textenv.tasks.evaluation.base import Report

_PLOTS = {
    "bleu_4": "BLEU-4 (higher is better)",
    "perplexity": "Perplexity",
    "frechet": "Fréchet distance (lower is better)",
}
_REWRITES_SHOWN = 20


@dataclass(frozen=True)
class Token:
    text: str
    reward: float
    strength: float


def shaded(episodes: Episodes, reward: Reward | None) -> list[list[Token]]:
    """Each episode's tokens with their rewards. The strength runs from 0 to 1, which the largest twentieth reach."""
    token_rewards = reward.score(episodes).token_rewards if reward else episodes.ids * 0.0
    scale = token_rewards[episodes.written].abs().quantile(0.95).item() or token_rewards.abs().max().item() or 1.0
    decode = episodes.vocabulary.decode
    return [
        [Token(decode([id_]) or "∎", value, min(1, abs(value) / scale)) for id_, value in zip(ids, row, strict=False)]
        for ids, row in zip(episodes.completion_ids, token_rewards.tolist(), strict=True)
    ]


def quality_against_diversity(sweeps: Mapping[str, Sequence[Metrics]], real: Metrics) -> Figure:
    """A plot for each measure of quality, with a line for each run and a star for real text."""
    measures = [name for name in _PLOTS if name in next(iter(sweeps.values()))[0]]
    figure = Figure(figsize=(max(6, 4.2 * len(measures)), 3.8), layout="constrained")
    for name, axes in zip(measures, figure.subplots(1, len(measures), squeeze=False)[0], strict=True):
        for label, sweep in sweeps.items():
            points = sorted((point["self_bleu_4"], point[name], point["temperature"]) for point in sweep)
            axes.plot(*list(zip(*points, strict=True))[:2], marker="o", label=" " + label.replace("$", r"\$"))
            for x, y, temperature in points:
                axes.annotate(
                    f"{temperature:g}", (x, y), (4, -10), textcoords="offset points", fontsize=7, color="grey"
                )
        if real:
            axes.plot(real["self_bleu_4"], real[name], "k*", markersize=12, label=" training text")
        axes.set(xlabel="Self-BLEU-4 (lower is more diverse)", ylabel=_PLOTS[name])
        axes.margins(0.1)
    figure.axes[0].legend(fontsize="small")
    return figure


def reached_against_asked(targets: Sequence[float], reached: Mapping[str, Sequence[float]]) -> Figure:
    """A plot for each system, with the line on which every rewrite would be."""
    figure = Figure(figsize=(3.6 * len(reached), 3.6), layout="constrained")
    plots = figure.subplots(1, len(reached), squeeze=False, sharey=True)[0]
    for (name, levels), axes in zip(reached.items(), plots, strict=True):
        axes.axline((targets[0], targets[0]), slope=1, color="grey", linewidth=1)
        axes.scatter(targets, levels, s=8, alpha=0.4)
        axes.set(title=name.replace("$", r"\$"), xlabel="Level asked for", ylabel="Level reached")
    return figure


def changes(source: str, output: str) -> list[tuple[str, str, str]]:
    """The rewrite as runs of words that were kept, or else deleted and inserted."""
    old, new = source.split(), output.split()
    runs = (
        (tag, " ".join(old[a:b]), " ".join(new[c:d]))
        for tag, a, b, c, d in SequenceMatcher(None, old, new).get_opcodes()
    )
    return [(before, "", "") if tag == "equal" else ("", before, after) for tag, before, after in runs]


def marked(text: str, words: set[str]) -> list[tuple[str, bool]]:
    """`text` in pieces, each with whether it is one of `words`."""
    return [(piece, piece in words) for piece in re.split(f"({WORD.pattern})", text)]


def write_report(path: Path, title: str, report: Report) -> None:
    """Write the page of temperature sweeps and samples if `report` has those, or else the page of rewrites."""
    content: dict[str, object] = {"title": title, "description": report.description, "reward": report.reward}
    plot: Figure | None
    if report.sweeps:
        template, plot = "generation.html", quality_against_diversity(report.sweeps, report.real)
        content["samples"] = {heading: shaded(each, report.reward) for heading, each in report.samples.items()}
    else:
        template, plot = (
            "rewrites.html",
            reached_against_asked(report.targets, report.levels) if report.levels else None,
        )
        if report.hard_words:
            shown = zip(report.rewrites, report.hard_words, strict=True)
            content["paragraphs"] = [(target, marked(a, hard), marked(b, hard)) for (a, target, b), hard in shown]
        else:
            content["examples"] = [(t, changes(a, b)) for a, t, b in spread(report.rewrites, _REWRITES_SHOWN)]
    picture = io.BytesIO()
    if plot:
        plot.savefig(picture, format="png", dpi=130)
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    page = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template(template)
    rows = {name: (list(columns), measure_rows(columns)) for name, columns in report.tables.items()}
    path.write_text(page.render(plot=base64.b64encode(picture.getvalue()).decode(), tables=rows, **content), "utf-8")
