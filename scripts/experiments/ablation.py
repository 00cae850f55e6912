"""What each part of the guider GAN adds, at equal diversity: `python ablation.py FOLDER`. It resumes."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean, stdev

import tyro

from textenv.agents import PRESETS, GenerateSettings, GuiderMPC, MleSettings, MpcSettings, train_generate
from textenv.agents.agent import Agent
from textenv.data import Corpus, load_corpus
from textenv.metrics.intervals import Metrics
from textenv.runs import Run
from textenv.tasks.evaluation.generation import Evaluator, at_self_bleu

_COLUMNS = {"bleu_4": "BLEU-4", "temperature": "Temperature", "length": "Length", "near_copies": "Near-copies"}
_ONE_TEXT_CONTROLLER = MpcSettings(particles=1, candidates=4, horizon=4, softness=0.25)


def ablate(
    out: Path,
    /,
    data: str = "coco120k",
    lines: int = 20_000,
    seeds: tuple[int, ...] = (0, 1, 2),
    mle_steps: int = 1250,
    adversarial_steps: int = 150,
    texts: int = 4000,
) -> None:
    """Print a Markdown table of validation figures, each where the row's self-BLEU-4 is that of the training text."""
    whole = load_corpus(data)
    corpus = Corpus(whole.train[:lines], whole.validation)
    evaluator, results = Evaluator(corpus, "validation"), []
    real = evaluator.real(texts)
    for seed in seeds:
        folder, mle = out / f"seed {seed}", MleSettings(steps=mle_steps)
        if not (folder / "figures.json").exists():
            base = GenerateSettings(seed=seed, mle=mle, discriminator_steps=adversarial_steps, rl_steps=0)
            agents = _agents(folder, corpus, base, adversarial_steps)
            metrics = {name: matched(agent, evaluator, texts, real["self_bleu_4"]) for name, agent in agents.items()}
            (folder / "figures.json").write_text(json.dumps(metrics))
        results.append(json.loads((folder / "figures.json").read_text()))
    print(f"| At self-BLEU-4 {real['self_bleu_4']:.3f} |", " | ".join(_COLUMNS.values()), "|\n" + "|---" * 5 + "|")
    for name in results[0]:
        reached = [result[name] for result in results if result[name]]
        note = f" ({len(reached)} of {len(seeds)} seeds got there)" * (len(reached) < len(seeds))
        print(f"| {name}{note} |", " | ".join(cell([each[key] for each in reached]) for key in _COLUMNS), "|")
    print(f"| training text | {real['bleu_4']:.3f} | | {real['length']:.3f} | |")


def _agents(folder: Path, corpus: Corpus, base: GenerateSettings, rl_steps: int) -> dict[str, Agent]:
    plain = replace(base, guider=False, discriminator_steps=1)
    runs = {"MLE": train_generate(folder / "MLE", corpus, plain, resume=True)}
    runs["the gate"] = gated = train_generate(folder / "the gate", corpus, base, resume=True)
    variants = {
        "RL, guider": replace(base, reward="guider"),
        "RL, discriminator": replace(base, reward="discriminator"),
        "RL, both": base,
        "the paper's objective": replace(base, reward=PRESETS["paper"].reward, rl=PRESETS["paper"].rl),
    }
    for name, settings in variants.items():
        if not (folder / name).exists():  # Every variant starts from the same pre-training.
            Run(shutil.copytree(gated.path, folder / name)).amend(settings=asdict(settings))
        runs[name] = train_generate(folder / name, corpus, replace(settings, rl_steps=rl_steps), resume=True)
    agents = {name: Agent(run.policy(), run.max_length, base.seed, "auto") for name, run in runs.items()}
    return agents | {"the gate and the controller, K = 4": GuiderMPC(agents["the gate"], settings=_ONE_TEXT_CONTROLLER)}


def matched(agent: Agent, evaluator: Evaluator, texts: int, level: float) -> Metrics | None:
    """Step the temperature until self-BLEU-4 crosses `level`."""
    sweep, temperature = [], 1.0
    while 0.45 < temperature < 1.55:
        sweep.append({"temperature": temperature, **evaluator.measure(agent.generate(texts, temperature=temperature))})
        if matched := at_self_bleu(sweep, level):
            return matched
        temperature += 0.1 if sweep[-1]["self_bleu_4"] > level else -0.1
    return None


def cell(values: list[float]) -> str:
    """The mean and the standard deviation over seeds."""
    return "" if not values else f"{fmean(values):.3f}" + (f" ± {stdev(values):.3f}" if values[1:] else "")


if __name__ == "__main__":
    tyro.cli(ablate)
