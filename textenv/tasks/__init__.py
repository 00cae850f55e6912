"""Tasks. Each knows its data, its default reward, what a plug-in may ask it for, and how it is evaluated."""

from typing import Any

from textenv.networks import Goal
from textenv.tasks.base import Task
from textenv.tasks.finetuning import FinetuningTask
from textenv.tasks.generation import GenerationTask
from textenv.tasks.rewriting import RewritingTask
from textenv.tasks.simplification import SimplificationTask
from textenv.tasks.transfer import TransferTask

__all__ = [
    "FinetuningTask",
    "GenerationTask",
    "RewritingTask",
    "SimplificationTask",
    "Task",
    "TransferTask",
    "task_for",
]


def task_for(goal: Goal | None, **keywords: Any) -> Task:
    """The task of a policy or a run that has this `goal`, built from an env's keywords."""
    if goal is None:
        finetuned = getattr(keywords.get("tokenizer"), "recipe", None) == "finetune"
        return FinetuningTask(**keywords) if finetuned else GenerationTask(**keywords)
    kinds: dict[type, Any] = {task.goal_type: task for task in RewritingTask.__subclasses__()}
    return kinds[type(goal)](goal=goal, **keywords)
