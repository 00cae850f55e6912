"""The built-in reward plug-ins, and the classes to write your own from."""

from textenv.episodes import Episodes
from textenv.plugins import Chunk, DenseReward, Reward, RewardLike, TerminalReward, as_reward, parse_reward
from textenv.rewards.bleu import Bleu
from textenv.rewards.discriminator import Discriminator
from textenv.rewards.guider import GuiderMatching
from textenv.rewards.length import Length
from textenv.rewards.repetition import Repetition
from textenv.rewards.validity import Validity
from textenv.states import State

__all__ = [
    "Bleu",
    "Chunk",
    "DenseReward",
    "Discriminator",
    "Episodes",
    "GuiderMatching",
    "Length",
    "Repetition",
    "Reward",
    "RewardLike",
    "State",
    "TerminalReward",
    "Validity",
    "as_reward",
    "parse_reward",
]
