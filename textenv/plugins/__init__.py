"""The reward interface. `textenv.rewards` has the built-in plug-ins, and exports these names beside them."""

from textenv.plugins.base import Chunk, DenseReward, Reward, RewardLike, TerminalReward, as_reward
from textenv.plugins.densify import densify
from textenv.plugins.expression import parse_reward
from textenv.plugins.per_token import per_token
from textenv.plugins.terms import Scores

__all__ = [
    "Chunk",
    "DenseReward",
    "Reward",
    "RewardLike",
    "Scores",
    "TerminalReward",
    "as_reward",
    "densify",
    "parse_reward",
    "per_token",
]
