"""The HTML report of `textenv evaluate`: one file, with no scripts and nothing to fetch."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from textenv.episodes import Episodes
from textenv.evaluation import Figures
from textenv.plugins import Reward
from textenv.scripts.display import measure_rows

_PLOTS = {
    "bleu_4": "BLEU-4 (higher is better)",
    "perplexity": "Perplexity",
    "frechet": "Fréchet distance (lower is better)",
}


@dataclass(frozen=True)
class Token:
    text: str
    credit: float
    strength: float


def shaded(episodes: Episodes, reward: Reward | None) -> list[list[Token]]:
    """Each episode's tokens with their credit. The strength runs from 0 to 1, which the largest twentieth reach."""
    credits = reward.score(episodes).token_rewards if reward else episodes.ids * 0.0
    scale = credits[episodes.written].abs().quantile(0.95).item() or credits.abs().max().item() or 1.0
    decode = episodes.vocabulary.decode
    return [
        [
            Token(decode([id_]) or "∎", credit, min(1, abs(credit) / scale))
            for id_, credit in zip(ids, row, strict=False)
        ]
        for ids, row in zip(episodes.completion_ids, credits.tolist(), strict=True)
    ]


def quality_against_diversity(sweeps: Mapping[str, Sequence[Figures]], real: Figures) -> Figure:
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


def write_report(
    path: Path,
    description: str,
    sweeps: Mapping[str, Sequence[Figures]],
    real: Figures,
    tables: Mapping[str, Mapping[str, Figures]],
    reward: Reward | None,
    samples: Mapping[str, Episodes],
) -> None:
    picture = io.BytesIO()
    quality_against_diversity(sweeps, real).savefig(picture, format="png", dpi=130)
    source = files("textenv.scripts").joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        title=next(iter(sweeps)),
        description=description,
        plot=base64.b64encode(picture.getvalue()).decode(),
        tables={name: (list(columns), measure_rows(columns)) for name, columns in tables.items()},
        reward=reward,
        samples={heading: shaded(episodes, reward) for heading, episodes in samples.items()},
    )
    path.write_text(page, "utf-8")
