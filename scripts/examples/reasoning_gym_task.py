"""A `reasoning-gym` data set as a task: `pip install reasoning-gym`, then `python reasoning_gym_task.py [MODEL]`."""

import sys
from statistics import fmean
from typing import Any

import gymnasium as gym
import reasoning_gym

from textenv.agents import Reinforce

model = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct"
puzzles = reasoning_gym.create_dataset("chain_sum", size=500, seed=0, max_terms=2, max_digits=1)
rows = [{"prompt": [{"role": "user", "content": entry["question"]}], "entry": entry} for entry in puzzles]


def solved(completions: list[Any], entry: list[Any], **kwargs: object) -> list[float]:
    """The data set's own verifier, on the last word of each reply."""
    answers = ("".join(reply[0]["content"].split()[-1:]).rstrip(".") for reply in completions)
    return list(map(puzzles.score_answer, answers, entry))


envs = gym.make_vec("textenv/Generate-v0", 32, tokenizer=model, prompts=rows, max_new_tokens=12, reward=solved)
agent, rewards = Reinforce(envs, model, lora=8, baseline="group", seed=0), list[float]()
agent.learn(10_000, lambda update: rewards.append(update.figures["reward"]), progress_bar=True)
print(f"reward: {fmean(rewards[:3]):.2f} at first, {fmean(rewards[-3:]):.2f} at the end")
