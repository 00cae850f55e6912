"""A few updates of on-policy distillation between two Hugging Face models: `python distillation.py`."""

from typing import Any, cast

import gymnasium as gym
import torch
import tyro

from textenv.agents import Reinforce
from textenv.envs.wrappers import tasks_of
from textenv.rewards import Teacher

OPENINGS = (
    "The city council",
    "In the morning",
    "A new study",
    "When she arrived",
    "It was clear that",
    "We have been",
)


def distil(
    student: str = "distilbert/distilgpt2",
    teacher: str = "openai-community/gpt2",
    prompts: tuple[str, ...] = OPENINGS,
    chat: bool = False,
    tokens: int = 48,
    updates: int = 40,
    batch_size: int = 8,
    learning_rate: float = 5e-5,
    discount: float = 0.0,
    texts: int = 96,
) -> None:
    """Print the student's KL to the teacher, with its 95% interval over `texts`, and samples, before and after."""
    reward = Teacher(teacher, discount=discount, precision="auto")
    keywords = {"tokenizer": student, "prompts": prompts, "chat": chat, "max_new_tokens": tokens}
    envs = gym.make_vec("textenv/Generate-v0", batch_size, reward=reward, **cast(Any, keywords))
    agent = Reinforce(envs, student, kl=0, learning_rate=learning_rate, seed=0)
    starts = tasks_of(envs)[0].starts([row % len(prompts) for row in range(texts)])
    for stop in (0, updates):
        while agent.updates < stop:
            agent.update()
        episodes = agent.write(starts, 1.0, torch.Generator(agent.device).manual_seed(0))
        with torch.no_grad():
            kl = agent.policy.log_probs(episodes, agent.policy.prior(texts)).sum(1) - reward.score(episodes).total
        length = episodes.written.sum() / texts
        interval = 1.96 * kl.std() / texts**0.5
        print(f"After {stop} updates: KL {kl.mean():.1f} ± {interval:.1f} nats a text of {length:.1f} tokens")
        print(*map(repr, episodes.texts[:10]), sep="\n", flush=True)


if __name__ == "__main__":
    tyro.cli(distil)
