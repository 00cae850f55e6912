"""Agents, and each method's training recipe."""

from textenv.agents.control.controller import GuiderMPC
from textenv.agents.control.settings import MpcSettings
from textenv.agents.recipes.difficulty import DifficultySettings, train_difficulty
from textenv.agents.recipes.finetune import FinetuneSettings, train_finetune
from textenv.agents.recipes.generate import PRESETS, GenerateSettings, train_generate
from textenv.agents.recipes.mle import MleSettings
from textenv.agents.recipes.simplify import SIMPLIFY_PRESETS, SimplifySettings, train_simplify
from textenv.agents.recipes.transfer import TRANSFER_PRESETS, TransferSettings, train_transfer
from textenv.agents.reinforce import Reinforce, ReinforceSettings, Update

__all__ = [
    "PRESETS",
    "SIMPLIFY_PRESETS",
    "TRANSFER_PRESETS",
    "DifficultySettings",
    "FinetuneSettings",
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
    "train_finetune",
    "train_generate",
    "train_simplify",
    "train_transfer",
]
