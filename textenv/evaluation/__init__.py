"""Measuring what a run writes, for each task."""

from textenv.evaluation.generation import Evaluator, at_self_bleu
from textenv.evaluation.sampling import Figures, spread

__all__ = ["Evaluator", "Figures", "at_self_bleu", "spread"]
