"""Credit for each token against the same total at the end: `python token_credit.py OUT`.

It trains two LSTMs on paragraphs of six `coco120k` captions, and fine-tunes the smaller on two rewards. Each side is
tuned on a separate seed, by the objective that both share: the return less the KL penalty.
"""

import json
import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import cast

import gymnasium as gym
import numpy as np
import torch
import tyro
from matplotlib.figure import Figure
from torch import Tensor

from textenv.agents import GenerateSettings, MleSettings, Reinforce, train_generate
from textenv.data import Corpus, load_corpus
from textenv.data.word_list import CEFR_J, load_words
from textenv.episodes import Episodes
from textenv.policies import LstmPolicy, Policy
from textenv.policies.decoding import generate
from textenv.rewards import Reward, Teacher, TerminalReward, per_token
from textenv.runs import Run, is_run

TOKENS, BATCH_SIZE, EVALUATION_TEXTS, TUNING_SEED = 48, 16, 1024, 1000
RATES = (1e-4, 2e-4, 3e-4, 5e-4, 1e-3, 1.5e-3, 2e-3, 3e-3, 5e-3)
FIRST_SEED = 3
KL_WEIGHTS = {"Teacher": 0.0, "Easy words": 0.2}
AT_END, PER_TOKEN = "The total at the end", "Credit for each token"
DISCOUNTS = {AT_END: (None,), PER_TOKEN: (0.0, 0.5, 0.8, 0.95, 1.0)}


class AtEnd(TerminalReward):
    """The return of `reward`, the policy's own term included, all credited to the last token."""

    def __init__(self, reward: Reward) -> None:
        self.reward, self.log_prob_weight = reward, reward.total_log_prob_weight

    def evaluate(self, episodes: Episodes) -> Tensor:
        return self.reward.score(episodes).total


def language_model(folder: Path, width: int, steps: int) -> Policy:
    """It never ends a text, so every text has `TOKENS` tokens. Otherwise both rewards are met by ending at once."""

    def paragraphs(captions: list[str]) -> list[str]:
        count = len(captions) // 6
        return [" ".join(captions[first::count][:6]) for first in range(count)]

    if not is_run(folder):
        captions, mle = load_corpus("coco120k"), MleSettings(steps=steps, batch_size=32, learning_rate=0.01)
        corpus = Corpus(paragraphs(captions.train), paragraphs(captions.validation)[:200])
        settings = GenerateSettings(
            guider=False,
            word_vectors="none",
            width=width,
            dropout=0,
            max_words=1000,
            max_length=96,
            rl_steps=0,
            discriminator_steps=1,
            mle=mle,
        )
        train_generate(folder, corpus, settings, precision="float32")
    policy = cast(LstmPolicy, Run(folder).policy())
    policy.bias.data[policy.vocabulary.eos_id] = -1e4
    return policy


def hard_words(completions: list[str]) -> list[list[tuple[int, int, float]]]:
    """−1 for each word outside CEFR-J's A1 list."""
    return [[(*word.span(), -1) for word in load_words(CEFR_J).hard_words(text, 1)] for text in completions]


@dataclass(frozen=True)
class Trials:
    """Fine-tunes `student`, and keeps each trial's curve in `out`."""

    out: Path
    student: Policy
    teacher: Policy

    def curve(self, task: str, discount: float | None, rate: float, seed: int, stops: list[int]) -> list[dict]:
        """An evaluation after each of `stops` updates. With no `discount`, the total is paid at the end."""
        file = self.out / f"{task}, discount {discount}, rate {rate:g}, seed {seed}, {stops[-1]} updates.json"
        if not file.exists():
            file.write_text(json.dumps(list(self._train(task, discount, rate, seed, stops))))
        return json.loads(file.read_bytes())

    def tuned(self, task: str, discounts: Sequence[float | None], updates: int) -> tuple[float | None, float]:
        """A discount and a rate. It climbs from the middle of the grid, until no neighbour does better."""

        def objective(place: tuple[int, int]) -> float:
            point = self.curve(task, discounts[place[0]], RATES[place[1]], TUNING_SEED, [updates])[-1]
            return point["return"] - KL_WEIGHTS[task] * point["kl"]

        grid = list(product(range(len(discounts)), range(len(RATES))))
        last, best = None, grid[len(grid) // 2]
        while best != last:
            last, best = best, max((place for place in grid if math.dist(place, best) <= 1), key=objective)
        return discounts[best[0]], RATES[best[1]]

    def _train(self, task: str, discount: float | None, rate: float, seed: int, stops: list[int]) -> Iterator[dict]:
        make = partial(Teacher, self.teacher) if task == "Teacher" else partial(per_token, hard_words)
        reward = make(discount=discount or 0)
        paid, vocabulary = AtEnd(reward) if discount is None else reward, self.student.vocabulary
        envs = gym.make_vec("textenv/Generate-v0", BATCH_SIZE, reward=paid, tokenizer=vocabulary, max_length=TOKENS)
        agent = Reinforce(
            envs,
            deepcopy(self.student),
            learning_rate=rate,
            kl=KL_WEIGHTS[task],
            normalize=False,
            seed=seed,
            device="cpu",
        )
        for stop in stops:
            while agent.updates < stop:
                agent.update()
            yield self._evaluate(agent, reward)

    @torch.no_grad()
    def _evaluate(self, agent: Reinforce, reward: Reward) -> dict:
        generator = torch.Generator().manual_seed(agent.seed)
        episodes = generate(agent.policy, [""] * EVALUATION_TEXTS, TOKENS, generator=generator)
        latent = agent.policy.prior(len(episodes))
        own, start = (policy.log_probs(episodes, latent).sum(1) for policy in (agent.policy, self.student))
        returns = reward.score(episodes).total + reward.total_log_prob_weight * own
        metrics = {"return": returns, "kl": own - start}
        means = {name: values.mean().item() for name, values in metrics.items()}
        return {"episodes": agent.updates * BATCH_SIZE, **means, "samples": episodes.texts[:10]}


def compare(out: Path, /, updates: int = 240, seeds: int = 3) -> None:
    """Print a Markdown table, and draw `token_credit.png` in `out`. Credit for each token gets a third of `updates`."""
    trials = Trials(out, language_model(out / "student", 96, 300), language_model(out / "teacher", 160, 900))
    figure = Figure(figsize=(9, 5.2), layout="constrained")
    plots = dict(zip(KL_WEIGHTS, figure.subplots(2, 2, sharey="row"), strict=True))
    print("| Reward | Paid as | Discount | Rate | Episodes | Return | KL |\n|---|---|---|---|---|---|---|")
    for task, credit in product(KL_WEIGHTS, DISCOUNTS):
        budget = updates if credit == AT_END else updates // 3
        discount, rate = trials.tuned(task, DISCOUNTS[credit], budget)
        stops = [stop for share in (*range(9), 16, 24) if (stop := updates * share // 24) <= budget]
        curves = [trials.curve(task, discount, rate, seed, stops) for seed in range(FIRST_SEED, FIRST_SEED + seeds)]
        episodes, returns, kls = (
            np.array([[point[name] for point in curve] for curve in curves]) for name in ("episodes", "return", "kl")
        )
        if credit == AT_END:
            target = returns[:, -1].mean()
        reached = np.flatnonzero(returns.mean(0) >= target)[:1].tolist()
        for stop in dict.fromkeys([*([0] if credit == AT_END else reached), len(stops) - 1]):
            cells = (f"{each[:, stop].mean():.2f} ± {each[:, stop].std(ddof=1):.2f}" for each in (returns, kls))
            setting = (credit, "" if discount is None else f"{discount:g}", f"{rate:g}") if stop else ("", "", "")
            print("|", " | ".join([task, *setting, f"{episodes[0, stop]:,}", *cells]), "|", flush=True)
        for axes, x, label in zip(plots[task], (episodes, kls), ("Episodes", "KL from the start (nats)"), strict=True):
            axes.plot(x.mean(0), returns.mean(0), marker="o", markersize=3, label=credit)
            axes.axhline(target, color="grey", linestyle=":", linewidth=1)
            axes.set(xlabel=label)
        plots[task][0].fill_between(episodes[0], returns.min(0), returns.max(0), alpha=0.2)
        plots[task][0].set(ylabel=f"Return: {task.lower()}")
    plots["Teacher"][0].legend()
    figure.savefig(out / "token_credit.png", dpi=100)


if __name__ == "__main__":
    tyro.cli(compare)
