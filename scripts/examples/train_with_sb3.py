"""Train SB3's PPO from a run's weights, under the same KL penalty as our agent: `python train_with_sb3.py RUN`."""

import sys

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

from textenv.agents import Reinforce
from textenv.agents.sb3 import KlAnchor, TextPolicy, TextVecEnv, trained_policy


def mentions_two(texts: list[str]) -> list[float]:
    return [float("two" in text.lower().split()) for text in texts]


run = sys.argv[1]
env = TextVecEnv(gym.make_vec("textenv/Generate-v0", 64, tokenizer=run, reward=mentions_two))
model = PPO(
    TextPolicy, env, 1e-3, n_steps=16, batch_size=256, n_epochs=2, gamma=1, policy_kwargs={"start": run}, seed=0
)
before = evaluate_policy(model, env, n_eval_episodes=256, deterministic=False)[0]
model.learn(10_000, callback=KlAnchor(run))
print(*Reinforce(env.envs, trained_policy(model)).generate(3), sep="\n")
after = evaluate_policy(model, env, n_eval_episodes=256, deterministic=False)[0]
print(f"mean return: {before:.3f} before, {after:.3f} after")
