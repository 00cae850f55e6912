"""The controller against best-of-N sampling at equal compute: `python controller.py RUN REWARD`."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gymnasium as gym
import torch
import tyro

from textenv.agents import GuiderMPC
from textenv.agents.agent import Agent
from textenv.envs.wrappers import tasks_of
from textenv.episodes import Episodes
from textenv.metrics import self_bleu, tokenize
from textenv.runs import Run


def compare(
    run: Path,
    reward: str,
    /,
    texts: int = 256,
    candidates: tuple[int, ...] = (2, 8, 32),
    horizon: int = 4,
    value_tokens: int = 500_000,
) -> None:
    """Print a Markdown table. Best-of-N has N = K × horizon, and so has the controller that commits to a whole horizon,
    so that all run the policy about as many times.
    """
    folder = Run(run)
    env = gym.make_vec("textenv/Generate-v0", tokenizer=folder, data=folder.source, reward=reward)
    plain = Agent(folder.policy("pretrained"), folder.max_length, seed=0, device="auto")
    controller = GuiderMPC(plain, env, horizon=horizon).learn(value_tokens)
    score, generator = controller.reward.score, torch.Generator(plain.device).manual_seed(0)

    def best_of(count: int) -> Episodes:
        pool = plain.write(tasks_of(env)[0].blank(texts * count), 1.0, generator)
        return pool[score(pool).total.view(texts, count).argmax(1) + count * torch.arange(texts, device=plain.device)]

    def planned(count: int, softness: float | None, stride: int = 1) -> Episodes:
        planner = GuiderMPC(plain, env, candidates=count, horizon=horizon, softness=softness, stride=stride)
        planner.value = controller.value
        return planner.write(tasks_of(env)[0].blank(texts), 1.0, generator)

    rows: dict[str, Callable[[], Episodes]] = {"sampling": partial(best_of, 1)}
    for count in candidates:
        rows[f"controller, K = {count}"] = partial(planned, count, 0)
        rows[f"controller, K = {count * horizon}, stride {horizon}"] = partial(planned, count * horizon, 0, horizon)
        rows[f"best of {count * horizon}"] = partial(best_of, count * horizon)
    rows["controller, sampling"] = partial(planned, controller.settings.candidates, controller.settings.softness)
    print("| | Return (95%) | Self-BLEU-4 | Length | Seconds |\n|---|---|---|---|---|")
    for name, write in rows.items():
        began, episodes = time.perf_counter(), write()
        seconds, returns = time.perf_counter() - began, score(episodes).total
        mean = f"{returns.mean():.2f} ± {1.96 * returns.std() / texts**0.5:.2f}"
        likeness, length = self_bleu(tokenize(episodes.texts)), episodes.text_lengths.float().mean()
        print(f"| {name} | {mean} | {likeness:.2f} | {length:.1f} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(compare)
