"""Stable-Baselines3 on equal terms with our agents: the same batched env, weights, KL penalty and learning rewards."""

from textenv.agents.sb3.callbacks import KlAnchor, UpdateRewards
from textenv.agents.sb3.policies import MaskableTextPolicy, RecurrentTextPolicy, TextPolicy, TextQPolicy, trained_policy
from textenv.agents.sb3.vec_env import TextVecEnv

__all__ = [
    "KlAnchor",
    "MaskableTextPolicy",
    "RecurrentTextPolicy",
    "TextPolicy",
    "TextQPolicy",
    "TextVecEnv",
    "UpdateRewards",
    "trained_policy",
]
