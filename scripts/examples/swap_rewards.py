"""Train the same starting policy on three rewards: `python swap_rewards.py RUN`."""

import sys

import gymnasium as gym

from textenv.agents import Reinforce
from textenv.rewards import Discriminator, GuiderMatching, Length, RewardLike


def no_articles(completions: list[str], **kwargs: object) -> list[float]:
    return [-sum(word in ("a", "an", "the") for word in text.split()) for text in completions]


run = sys.argv[1]
rewards: list[RewardLike] = [GuiderMatching(run) + Discriminator(run), Length(8), 0.5 * Length(20) + no_articles]
for reward in rewards:
    envs = gym.make_vec("textenv/Generate-v0", 64, tokenizer=run, reward=reward)
    agent = Reinforce(envs, policy=run, seed=0).learn(20_000)
    print(reward, *agent.generate(3), sep="\n  ")
