"""The HTML report of `textenv evaluate`: one file, with no scripts and nothing to fetch."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from textenv.episodes import Episodes
from textenv.metrics.intervals import Metrics
from textenv.plugins import Reward
from textenv.scripts.display import measure_rows

_PLOTS = {
    "bleu_4": "BLEU-4 (higher is better)",
    "perplexity": "Perplexity",
    "frechet": "Fréchet distance (lower is better)",
}
Tables = Mapping[str, Mapping[str, Metrics]]


@dataclass(frozen=True)
class Token:
    text: str
    credit: float
    strength: float


def shaded(episodes: Episodes, reward: Reward | None) -> list[list[Token]]:
    """Each episode's tokens with their credit. The strength runs from 0 to 1, which the largest twentieth reach."""
    term_rewards = reward.score(episodes).token_rewards if reward else episodes.ids * 0.0
    scale = term_rewards[episodes.written].abs().quantile(0.95).item() or term_rewards.abs().max().item() or 1.0
    decode = episodes.vocabulary.decode
    return [
        [
            Token(decode([id_]) or "∎", credit, min(1, abs(credit) / scale))
            for id_, credit in zip(ids, row, strict=False)
        ]
        for ids, row in zip(episodes.completion_ids, term_rewards.tolist(), strict=True)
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


def write_generation_report(
    path: Path,
    description: str,
    sweeps: Mapping[str, Sequence[Metrics]],
    real: Metrics,
    tables: Tables,
    reward: Reward | None,
    samples: Mapping[str, Episodes],
) -> None:
    shown = {heading: shaded(episodes, reward) for heading, episodes in samples.items()}
    plot, title = quality_against_diversity(sweeps, real), next(iter(sweeps))
    _write(path, "generation.html", tables, plot, title=title, description=description, reward=reward, samples=shown)


def write_rewrites_report(
    path: Path, title: str, tables: Tables, plot: Figure | None, examples: Sequence[tuple[str, str, str]]
) -> None:
    """An example is a source, its target and its rewrite."""
    marked = [(target, changes(source, output)) for source, target, output in examples]
    _write(path, "rewrites.html", tables, plot, title=title, examples=marked)


def _write(path: Path, template: str, tables: Tables, plot: Figure | None, **content: object) -> None:
    picture = io.BytesIO()
    if plot:
        plot.savefig(picture, format="png", dpi=130)
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    page = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template(template)
    rows = {name: (list(columns), measure_rows(columns)) for name, columns in tables.items()}
    path.write_text(page.render(plot=base64.b64encode(picture.getvalue()).decode(), tables=rows, **content), "utf-8")
