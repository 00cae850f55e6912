"""The reward interface. `textenv.rewards` has the built-in plug-ins, and exports these names beside them."""

from textenv.plugins.base import Chunk, DenseReward, Reward, RewardLike, TerminalReward, as_reward
from textenv.plugins.expression import parse_reward
from textenv.plugins.terms import Scores

__all__ = ["Chunk", "DenseReward", "Reward", "RewardLike", "Scores", "TerminalReward", "as_reward", "parse_reward"]
