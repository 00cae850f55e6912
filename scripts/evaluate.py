"""`textenv evaluate`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from textenv.agents.agent import Agent
from textenv.data import load_corpus
from textenv.episodes import Episodes
from textenv.errors import InputError, require
from textenv.evaluation import Evaluator, Figures, at_self_bleu
from textenv.metrics.pretrained import LANGUAGE_MODEL, SENTENCE_ENCODER, Perplexity, SentenceEncoder
from textenv.networks import GuidedPolicy
from textenv.plugins import Reward, parse_reward
from textenv.runs import Run
from textenv.scripts.display import notify, print_measures
from textenv.scripts.report import write_report
from textenv.scripts.sample import Writer

_SAMPLES_SHOWN = 12


@dataclass(frozen=True, kw_only=True)
class Evaluate(Writer):
    """Measure runs' quality, diversity and copying at several temperatures, beside real text's, and write a report."""

    runs: tyro.conf.Positional[tuple[Path, ...]]
    """The run folder, then any others to compare it with."""
    number: Annotated[int, tyro.conf.arg(aliases=["-n"])] = 10_000
    """Samples at each temperature."""
    temperatures: tuple[float, ...] = (1.0, 0.9, 0.8)
    """A lower one buys BLEU with diversity."""
    self_bleu: float | None = None
    """Also interpolate each sweep at this self-BLEU-4. The default is the training text's."""
    split: Literal["train", "validation", "test"] | None = None
    """The references. The default is test, if the data has it. Choose settings on validation."""
    data: str | None = None
    """The data, if it is not where the first run was trained on it."""
    language_model: str = LANGUAGE_MODEL
    """A Hugging Face name or a folder, for perplexity. 'none' leaves that out."""
    encoder: str = SENTENCE_ENCODER
    """The same, for the Fréchet distance."""
    html: Path | None = None
    """Where the report goes. The default is report.html in the first run."""
    json: bool = False
    """Print every figure as one JSON object."""
    seed: int = 0
    """For the samples."""


def evaluate(command: Evaluate) -> None:
    require(command.runs and command.temperatures, "Give a run folder: textenv evaluate RUN")
    runs = {str(path): Run(path) for path in command.runs}
    agents = {name: command.agent(run, command.seed) for name, run in runs.items()}
    run, agent = runs[str(command.runs[0])], agents[str(command.runs[0])]
    evaluator, reward = _evaluator(command, run, agent), _shading(command, run, agent)
    real = evaluator.real(command.number)
    level = real.get("self_bleu_4") if command.self_bleu is None else command.self_bleu
    results, sweeps, tables = {}, {}, {}
    for name, each in agents.items():
        notify(f"Sampling from {name}")
        sweeps[name] = sweep = [
            {"temperature": t, **evaluator.measure(each.generate(command.number, temperature=t, seed=command.seed))}
            for t in command.temperatures
        ]
        likelihood, matched = evaluator.likelihood(each.policy, each.max_length), at_self_bleu(sweep, level)
        results[name] = {**likelihood, "sweep": sweep, "matched": matched}
        tables[name] = _columns(sweep, likelihood, matched, real)
    if command.json:
        about = {"data": evaluator.corpus.source, "split": evaluator.split, "references": len(evaluator.held_out)}
        print(json.dumps({**about, "real": real, "runs": results}))
    else:
        for name, columns in tables.items():
            print_measures(f"{name}: {evaluator.description}", columns)
    texts = {f"Temperature {t:g}": agent.generate(_SAMPLES_SHOWN, temperature=t) for t in command.temperatures}
    texts[f"Real {evaluator.split} text"] = evaluator.held_out[:_SAMPLES_SHOWN]
    shown = {heading: Episodes.from_texts(run.vocabulary, each).to(agent.device) for heading, each in texts.items()}
    path = command.html or run.path / "report.html"
    write_report(path, evaluator.description, sweeps, real, tables, reward, shown)
    notify(f"The report is {path}")


def _evaluator(command: Evaluate, run: Run, agent: Agent) -> Evaluator:
    corpus = load_corpus(run.data_source(command.data))
    if corpus.checksum() != run.record.get("data", {}).get("sha256"):
        notify("This is not the data that the run was trained on: copies are counted against the data as it is now.")
    split = command.split or ("test" if corpus.test else "validation" if corpus.validation else "train")
    try:
        perplexity = None if command.language_model == "none" else Perplexity(command.language_model, agent.device)
        encoder = None if command.encoder == "none" else SentenceEncoder(command.encoder, agent.device)
    except InputError as error:
        notify(f"{error} Perplexity and the Fréchet distance are left out.")
        return Evaluator(corpus, split)
    return Evaluator(corpus, split, perplexity, encoder)


def _shading(command: Evaluate, run: Run, agent: Agent) -> Reward | None:
    expression = command.reward or " + ".join(
        ["guider"] * isinstance(agent.policy, GuidedPolicy) + ["discriminator"] * run.has("discriminator")
    )
    return (
        parse_reward(expression, run=run, data=(command.data or run.source) if command.reward else None)
        if expression
        else None
    )


def _columns(sweep: list[Figures], likelihood: Figures, matched: Figures | None, real: Figures) -> dict[str, Figures]:
    columns = {f"T = {p['temperature']:g}": p | (likelihood if p["temperature"] == 1 else {}) for p in sweep}
    return columns | ({f"T ≈ {matched['temperature']:.2f}": matched} if matched else {}) | {"Training text": real}


def main(arguments: Sequence[str]) -> None:
    evaluate(tyro.cli(Evaluate, prog="textenv evaluate", args=arguments))
