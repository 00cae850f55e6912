"""One episode at a time."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded

from textenv.envs.core import Core, observation_row
from textenv.envs.rendering import RENDER_MODES, checked_render_mode, render
from textenv.episodes import Episodes
from textenv.tasks.base import Task

_ONLY_ROW = np.zeros(1, np.int64)


class TextEnv(gymnasium.Env[Any, np.int64]):
    """Gymnasium's `Env` over a core of one row. `task` is a subclass of `Task`, which is given the other keywords."""

    metadata = {"render_modes": RENDER_MODES, "render_fps": 4}  # noqa: RUF012
    task_class: type[Task]

    def __init__(self, render_mode: str | None = None, task: type[Task] | None = None, **keywords: Any) -> None:
        self.task = (task or self.task_class)(**keywords)
        self.vocabulary, self.render_mode = self.task.vocabulary, checked_render_mode(render_mode)
        self.metadata = dict(self.metadata)  # Gymnasium's vector envs write their autoreset mode into it.
        self.log_prob_weight = self.task.reward.total_log_prob_weight
        self._core = Core(self.task, 1)
        self.action_space, self.observation_space = self._core.action_space, self._core.observation_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        task = self.task
        if (fresh := task.posed(options, 1) if options else None) is None:
            self._core.restart(_ONLY_ROW, task.sample_starts(self.np_random) if task.random_start else 0)
        else:
            self._core.pose(_ONLY_ROW, fresh)
        return observation_row(self._core.observations(), 0), {}

    def step(self, action: np.int64 | int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._core.live[0]:
            raise ResetNeeded("No episode is running: call reset().")
        rewards, endings = self._core.step(action)
        if self.render_mode == "human":
            self.render()
        info = info_row(endings.info(), 0) if endings else {}
        return observation_row(self._core.observations(), 0), rewards.item(), endings is not None, False, info

    def episodes(self) -> Episodes:
        """A copy of what is running, with the examples that it came from."""
        return self._core.snapshot()

    def action_masks(self) -> np.ndarray:
        """(V,) false at the special ids and at the tokens that a constraint forbids next, for MaskablePPO."""
        return self._core.action_masks()[0].copy()

    def render(self) -> Any:
        return render(self._core.episodes().texts[0], self.render_mode)


def info_row(info: dict[str, Any], row: int) -> dict[str, Any]:
    """One env's part of a batched `info`, in Python's own types."""
    return {
        key: info_row(rows, row) if isinstance(rows, dict) else rows.item(row) if rows.ndim == 1 else rows[row]
        for key, rows in info.items()
        if not key.startswith("_") or key[1:] not in info
    }
