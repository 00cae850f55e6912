"""What each part of the guider GAN adds, at equal diversity: `python ablation.py RUN FOLDER`. It resumes."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import tyro

from textenv.agents import GenerateSettings, MleSettings, train_generate
from textenv.agents.agent import Agent
from textenv.data import load_corpus
from textenv.metrics.intervals import Metrics, with_intervals
from textenv.metrics.pretrained import LANGUAGE_MODEL, Surprisal, perplexity_of
from textenv.runs import Run
from textenv.tasks.evaluation.generation import Evaluator, at_self_bleu

_REWARDS = {"guider": "guider", "discounted": "guider(discount=0.25) + discriminator", "discriminator": "discriminator"}
_COLUMNS = ("minutes", "temperature", "perplexity", "bleu_4", "copies", "near_copies", "length")
_PROBE_STEPS = 200


def ablate(
    run: Path,
    out: Path,
    /,
    rows: tuple[str, ...] = ("mle", "vectors", "gate", *_REWARDS, "run"),
    split: str = "validation",
    texts: int = 6000,
    judged: int = 1500,
    language_model: str = LANGUAGE_MODEL,
) -> None:
    """Print a Markdown table, with each row at the temperature that gives it the training text's self-BLEU-4.

    Args:
        run: A finished run of `textenv train generate`. It is left as it is.
        out: Where the other runs go.
        rows: 'mle' is a plain LSTM that trains for as long as the run did, 'vectors' one with the run's word vectors
            and updates, and 'gate' the run before RL. The next three repeat its RL with one reward.
        split: The references of BLEU.
        texts: Samples for BLEU, self-BLEU and copies.
        judged: Samples for perplexity.
        language_model: Whose perplexity that is.
    """
    evaluator, judge = Evaluator(load_corpus(Run(run).data_source()), split), Surprisal(language_model)
    level = evaluator.real(texts)["self_bleu_4"]
    print(f"| At self-BLEU-4 {level:.3f} |", " | ".join(_COLUMNS), "|\n" + "|---" * (len(_COLUMNS) + 1) + "|")
    out.mkdir(parents=True, exist_ok=True)
    for row in rows:
        if not (file := out / f"{row}-{split}.json").exists():
            trained = _trained(row, Run(run), out / row)
            agent = Agent.of_run(trained, "pretrained" if row == "gate" else "policy")
            metrics = matched(agent, evaluator, texts, level)
            metrics |= _perplexity(judge, agent.generate(judged, temperature=metrics["temperature"]))
            file.write_text(json.dumps(metrics | {"minutes": trained.state()["seconds"] / 60}))
        metrics = json.loads(file.read_bytes())
        print(f"| {row} |", " | ".join(_cell(metrics, name) for name in _COLUMNS), "|", flush=True)


def _trained(row: str, run: Run, folder: Path) -> Run:
    settings, data = GenerateSettings.of(run), run.data_source()
    if row in _REWARDS:
        settings = replace(settings, reward=_REWARDS[row])
        if not folder.exists():
            copy = Run(shutil.copytree(run.path, folder))
            copy.amend(settings=asdict(settings))
            finished = [phase for phase in run.state()["finished"] if phase != "discriminator"]  # RL trained it on.
            copy.save_state({"finished": finished})
    elif row in ("mle", "vectors"):
        settings = replace(settings, guider=False, features="none", discriminator_steps=1, rl_steps=0)
    else:
        return run
    if row == "mle":
        settings = replace(settings, word_vectors="none", mle=MleSettings(steps=_PROBE_STEPS))
        probe = train_generate(folder.with_name("probe"), data, settings, resume=True)
        steps = round(_PROBE_STEPS * run.state()["seconds"] / probe.state()["seconds"])
        settings = replace(settings, mle=MleSettings(steps=steps))
    return train_generate(folder, data, settings, resume=True)


def matched(agent: Agent, evaluator: Evaluator, texts: int, level: float) -> Metrics:
    """Step the temperature until self-BLEU-4 crosses `level`, and interpolate."""
    sweep, temperature = list[Metrics](), 1.0
    while not (sweep and (metrics := at_self_bleu(sweep, level))):
        sweep.append({"temperature": temperature, **evaluator.measure(agent.generate(texts, temperature=temperature))})
        temperature = round(temperature + (0.05 if sweep[-1]["self_bleu_4"] > level else -0.05), 2)
    return metrics


def _perplexity(judge: Surprisal, texts: list[str]) -> Metrics:
    surprisals = judge(texts)

    def measure(rows: np.ndarray) -> Metrics:
        return {"perplexity": perplexity_of(surprisals[rows])}

    return with_intervals(measure, texts)


def _cell(metrics: Metrics, name: str) -> str:
    return " ± ".join(f"{value:.4g}" for key, value in metrics.items() if key.startswith(name))


if __name__ == "__main__":
    tyro.cli(ablate)
