"""The built-in reward plug-ins, and the classes to write your own from."""

from textenv.episodes import Episodes
from textenv.plugins import (
    Chunk,
    DenseReward,
    Reward,
    RewardLike,
    TerminalReward,
    as_reward,
    densify,
    parse_reward,
    per_token,
)
from textenv.rewards.bleu import Bleu
from textenv.rewards.chrf import Chrf
from textenv.rewards.classifier import Classifier
from textenv.rewards.content import Content
from textenv.rewards.difficulty import DifficultyError
from textenv.rewards.discriminator import Discriminator
from textenv.rewards.entailment import Entailment
from textenv.rewards.exact_match import ExactMatch
from textenv.rewards.facts import Facts
from textenv.rewards.fluency import Fluency
from textenv.rewards.guider import GuiderMatching
from textenv.rewards.keywords import Keywords
from textenv.rewards.length import Length
from textenv.rewards.meaning import Meaning
from textenv.rewards.repetition import Repetition
from textenv.rewards.rouge import Rouge
from textenv.rewards.sari import Sari
from textenv.rewards.style import Style
from textenv.rewards.teacher import Teacher
from textenv.rewards.validity import Validity
from textenv.rewards.word_level import WordLevel
from textenv.states import State

__all__ = [
    "Bleu",
    "Chrf",
    "Chunk",
    "Classifier",
    "Content",
    "DenseReward",
    "DifficultyError",
    "Discriminator",
    "Entailment",
    "Episodes",
    "ExactMatch",
    "Facts",
    "Fluency",
    "GuiderMatching",
    "Keywords",
    "Length",
    "Meaning",
    "Repetition",
    "Reward",
    "RewardLike",
    "Rouge",
    "Sari",
    "State",
    "Style",
    "Teacher",
    "TerminalReward",
    "Validity",
    "WordLevel",
    "as_reward",
    "densify",
    "parse_reward",
    "per_token",
]
