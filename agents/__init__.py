"""Agents, and each method's training recipe."""

from textenv.agents.difficulty import DifficultySettings, train_difficulty
from textenv.agents.guider_gan import PRESETS, GenerateSettings, train_generate
from textenv.agents.mpc import GuiderMPC
from textenv.agents.planning import MpcSettings
from textenv.agents.pretraining import MleSettings
from textenv.agents.reinforce import Reinforce, ReinforceSettings, Update
from textenv.agents.simplification import SIMPLIFY_PRESETS, SimplifySettings, train_simplify
from textenv.agents.transfer import TRANSFER_PRESETS, TransferSettings, train_transfer

__all__ = [
    "PRESETS",
    "SIMPLIFY_PRESETS",
    "TRANSFER_PRESETS",
    "DifficultySettings",
    "GenerateSettings",
    "GuiderMPC",
    "MleSettings",
    "MpcSettings",
    "Reinforce",
    "ReinforceSettings",
    "SimplifySettings",
    "TransferSettings",
    "Update",
    "train_difficulty",
    "train_generate",
    "train_simplify",
    "train_transfer",
]
