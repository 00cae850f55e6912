"""Run folders, and the networks that are saved in them."""

from textenv.runs.run import Run, RunLike, is_run

__all__ = ["Run", "RunLike", "is_run"]
