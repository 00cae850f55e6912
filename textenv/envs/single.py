"""One episode at a time."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded

from textenv.envs.core import Core, checked_render_mode, prompt_option
from textenv.envs.task import Task

_ONLY_ROW = np.zeros(1, np.int64)


class TextEnv(gymnasium.Env[np.ndarray, np.int64]):
    """Gymnasium's `Env` over a core of one row."""

    metadata = {"render_modes": ["ansi", "human"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, task: Task, render_mode: str | None = None) -> None:
        self.task, self.vocabulary, self.render_mode = task, task.vocabulary, checked_render_mode(render_mode)
        self._core = Core(task, 1)
        self.action_space, self.observation_space = self._core.action_space, self._core.observation_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        prompt = prompt_option(options)
        self._core.restart(_ONLY_ROW, [self.np_random], None if prompt is None else [prompt])
        return self._core.observations()[0], {}

    def step(self, action: np.int64 | int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._core.live:
            raise ResetNeeded("No episode is running: call reset().")
        rewards, endings = self._core.step(action)
        if self.render_mode == "human":
            self.render()
        info = _first_row(endings.info()) if endings else {}
        return self._core.observations()[0], rewards.item(), endings is not None, False, info

    def action_masks(self) -> np.ndarray:
        """(V,) false at the special ids, for MaskablePPO."""
        return self._core.action_mask.copy()

    def render(self) -> Any:
        """The text so far: returned in `ansi` mode, printed in `human` mode."""
        (text,) = self._core.episodes().texts
        if self.render_mode == "human":
            print(text)
        return text if self.render_mode == "ansi" else None


def _first_row(info: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _first_row(rows) if isinstance(rows, dict) else rows.item(0) if rows.ndim == 1 else rows[0]
        for key, rows in info.items()
    }
