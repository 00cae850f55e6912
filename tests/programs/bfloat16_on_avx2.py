"""Train each kind of policy in bfloat16: `python bfloat16_on_avx2.py RUN GPT2 BART`. It prints what `auto` chooses."""

import math
import sys

import gymnasium as gym
import torch

from textenv.agents import Reinforce
from textenv.backend.precision import resolve_precision

run, gpt2, bart = sys.argv[1:]
for task, policy in (("Generate", run), ("Generate", gpt2), ("Simplify", bart)):
    keywords = {"tokenizer": policy, "data": "grammar", "reward": "length(3)", "max_length": 48, "device": "cpu"}
    envs = gym.make_vec(f"textenv/{task}-v0", 32, **keywords)
    agent = Reinforce(envs, policy, seed=0, device="cpu", precision="bfloat16")
    agent.update()
    assert all(math.isfinite(weight.detach().norm()) for weight in agent.policy.parameters())
    episodes = agent.update().episodes
    latent = agent.policy.prior(len(episodes))
    rounded = agent.policy.log_probs(episodes, latent)
    agent.policy.precision = "float32"
    assert 0 < (rounded - agent.policy.log_probs(episodes, latent)).abs().mean() < 0.05
print(resolve_precision("auto", torch.nn.Linear(1000, 1000)))
