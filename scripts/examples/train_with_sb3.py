"""Train SB3's PPO from a run's weights, under the same KL anchor as our agent: `python train_with_sb3.py RUN`."""

import sys

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

from textenv.agents import Reinforce
from textenv.agents.sb3 import KlAnchor, TextPolicy, TextVecEnv, trained_policy

run = sys.argv[1]
env = TextVecEnv(gym.make_vec("textenv/Generate-v0", 64, tokenizer=run, reward="guider + discriminator"))
model = PPO(TextPolicy, env, n_steps=16, batch_size=256, n_epochs=2, gamma=1, policy_kwargs={"start": run}, seed=0)
model.learn(5_000, callback=KlAnchor(run))
print(*Reinforce(env.envs, trained_policy(model)).generate(3), sep="\n")
print("mean return:", evaluate_policy(model, env, n_eval_episodes=64, deterministic=False)[0])
