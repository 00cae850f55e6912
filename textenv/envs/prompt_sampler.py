"""Choosing what each of many envs is asked next."""

import numpy as np

from textenv.tasks.base import Task

_AHEAD = 64


class PromptSampler:
    """Each env has its own generator, and gets what a single env would. Drawing ahead saves a call for each episode."""

    def __init__(self, task: Task, size: int) -> None:
        self._task = task
        self._rngs = np.random.default_rng().spawn(size) if task.random_start else []
        self._choices, self._used = np.zeros((len(self._rngs), _AHEAD), np.int64), np.full(size, _AHEAD)

    def seed(self, row: int, seed: int) -> None:
        if self._rngs:
            self._rngs[row], self._used[row] = np.random.default_rng(seed), _AHEAD

    def choices(self, rows: np.ndarray) -> np.ndarray | int:
        """The number of the next prompt of each env in `rows`, or of all."""
        if not self._rngs:
            return 0
        for row in rows[self._used[rows] == _AHEAD].tolist():
            self._choices[row], self._used[row] = self._task.sample_starts(self._rngs[row], _AHEAD), 0
        used = self._used[rows]
        self._used[rows] = used + 1
        return self._choices[rows, used]
