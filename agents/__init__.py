"""Agents, and each method's training recipe."""

from textenv.agents.guider_gan import PRESETS, GenerateSettings, train_generate
from textenv.agents.mpc import GuiderMPC
from textenv.agents.planning import MpcSettings
from textenv.agents.pretraining import MleSettings
from textenv.agents.reinforce import Reinforce, ReinforceSettings, Update

__all__ = [
    "PRESETS",
    "GenerateSettings",
    "GuiderMPC",
    "MleSettings",
    "MpcSettings",
    "Reinforce",
    "ReinforceSettings",
    "Update",
    "train_generate",
]
