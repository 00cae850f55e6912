"""The guider's discount, judged on validation data: `python guider_discount.py RUN OUT`."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import tyro

from textenv.agents import GenerateSettings, train_generate
from textenv.agents.agent import Agent
from textenv.data import load_corpus
from textenv.rewards import Episodes, GuiderMatching
from textenv.runs import Run
from textenv.scripts.experiments.ablation import cell, matched
from textenv.tasks.evaluation.generation import Evaluator

_COLUMNS = {"bleu_4": "BLEU-4", "nll": "Validation NLL", "guider": "The guider's reward", "length": "Length"}


def compare(
    run: Path,
    out: Path,
    /,
    discounts: tuple[float, ...] = (0.25, 1.0),
    seeds: int = 3,
    rl_steps: int = 200,
    texts: int = 4000,
) -> None:
    """Repeat a finished run's RL from its pre-trained policy, and print a Markdown table. `run` is left as it is.

    BLEU and length are at the training text's self-BLEU-4, and the reward is at temperature 1.
    """
    source = Run(run).data_source()
    evaluator, guider = Evaluator(load_corpus(source), "validation"), GuiderMatching(run)
    level = evaluator.real(texts)["self_bleu_4"]

    def measure(trained: Run, weights: str, seed: int) -> dict[str, float]:
        agent = Agent.of_run(trained, weights, seed)
        samples = agent.generate(texts)
        reward = guider.score(Episodes.from_texts(trained.vocabulary, samples)).total.mean().item()
        likelihood = evaluator.likelihood(agent.policy, agent.max_length)
        return {**(matched(agent, evaluator, texts, level) or {}), **likelihood, "guider": reward}

    def trial(discount: float | None, seed: int) -> dict[str, float]:
        folder = out / f"discount {discount}, seed {seed}"
        if discount is None:
            return measure(Run(run), "pretrained", seed)
        if not (file := folder / "figures.json").exists():
            reward = f"guider(discount={discount}) + discriminator"
            settings = replace(GenerateSettings.of(Run(run)), seed=seed, reward=reward, rl_steps=rl_steps)
            copy = Run(shutil.copytree(run, folder, dirs_exist_ok=True))
            copy.amend(settings=asdict(settings))
            copy.save_state({"finished": ["mle", "discriminator"]})
            trained = train_generate(folder, source, settings, resume=True)
            file.write_text(json.dumps(measure(trained, "policy", seed)))
        return json.loads(file.read_bytes())

    print(f"| At self-BLEU-4 {level:.3f} |", " | ".join(_COLUMNS.values()), "|\n" + "|---" * 5 + "|")
    for discount in (None, *discounts):
        results = [trial(discount, seed) for seed in range(seeds)]
        cells = (cell([each[key] for each in results if key in each]) for key in _COLUMNS)
        print("| Before RL |" if discount is None else f"| Discount {discount:g} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    tyro.cli(compare)
