"""Many episodes at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from textenv.envs.core import Core, observation_row
from textenv.envs.prompt_sampler import PromptSampler
from textenv.envs.rendering import checked_render_mode, render
from textenv.envs.single import TextEnv
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.tasks.base import Task


class TextVectorEnv(VectorEnv):
    """Gymnasium's `VectorEnv` over one batched core. It gives what `SyncVectorEnv` over `TextEnv`s gives.

    It takes the single env's keywords and Gymnasium's `autoreset_mode`, and its `device` is `"auto"`. With `tensors`,
    observations, rewards and endings are tensors on that device. Actions may always be.
    """

    metadata = TextEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}
    task_class: type[Task]

    def __init__(
        self,
        num_envs: int = 1,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        tensors: bool = False,
        task: type[Task] | None = None,
        **keywords: Any,
    ) -> None:
        self.task = (task or self.task_class)(**{"device": "auto", **keywords})
        require(num_envs >= 1, f"num_envs is 1 or more, not {num_envs}.")
        self.vocabulary, self.render_mode = self.task.vocabulary, checked_render_mode(render_mode)
        self.num_envs, self.autoreset_mode = num_envs, AutoresetMode(autoreset_mode)
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        self.log_prob_weight = self.task.reward.total_log_prob_weight
        self._core = Core(self.task, num_envs)
        self.single_action_space, self.single_observation_space = self._core.action_space, self._core.observation_space
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self._sampler = PromptSampler(self.task, num_envs)
        self._started, self.tensors = False, tensors

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Restart every env, or those in `options["reset_mask"]`. Other options are one for all, or one each."""
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, dtype=bool)))
        require(mask.shape == (self.num_envs,) and mask.dtype == bool, "reset_mask has one boolean for each env.")
        rows, fresh = np.flatnonzero(mask), self.task.posed(options, self.num_envs)
        if seed is not None:
            self._seed(seed, rows)
        if fresh is None:
            self._core.restart(rows, self._sampler.choices(rows))
        else:
            self._core.pose(rows, fresh[torch.from_numpy(rows)])
        self._started = True
        return self._core.episodes().observations() if self.tensors else self._core.observations(), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        core = self._core
        waiting = (~core.live).nonzero()[0]
        if not self._started or (len(waiting) and self.autoreset_mode is not AutoresetMode.NEXT_STEP):
            raise ResetNeeded(f"No episode is running in envs {waiting}: call reset().")
        rewards, endings = core.step(actions)
        terminated, info = np.zeros(self.num_envs, dtype=bool), {}
        if endings:
            terminated[endings.rows] = True
            info = _spread(endings.info(), terminated, endings.rows)
            if self.autoreset_mode is AutoresetMode.SAME_STEP:
                waiting, last = endings.rows, endings.arrays.observations(np.ndarray.copy)
                final = np.fromiter((observation_row(last, row) for row in range(len(waiting))), dtype=object)
                info = _spread({"final_obs": final}, terminated, waiting) | {
                    "final_info": info,
                    "_final_info": terminated.copy(),
                }
        if self.render_mode == "human":
            self.render()
        if len(waiting):
            core.restart(waiting, self._sampler.choices(waiting))
        if self.tensors:
            paid, ended = (torch.as_tensor(x, device=self.task.device) for x in (rewards.astype("f"), terminated))
            return core.episodes().observations(), paid, ended, torch.zeros_like(ended), info
        return core.observations(), rewards, terminated, np.zeros(self.num_envs, dtype=bool), info

    def episodes(self) -> Episodes:
        """A copy of what is running, with the examples that it came from."""
        return self._core.snapshot()

    def action_masks(self) -> np.ndarray:
        """(num_envs, V) false at the special ids and at the tokens that a constraint forbids next. It is read-only."""
        return self._core.action_masks()

    def render(self) -> Any:
        return tuple(render(text, self.render_mode) for text in self._core.episodes().texts)

    def _seed(self, seed: int | Sequence[int | None], rows: np.ndarray) -> None:
        """Env i takes `seed + i`, as in `SyncVectorEnv`."""
        seeds = seed if isinstance(seed, Sequence) else range(seed, seed + self.num_envs)
        require(len(seeds) == self.num_envs, f"There are {len(seeds)} seeds for {self.num_envs} envs.")
        super().reset(seed=seeds[0])
        for row in rows.tolist():
            if (own := seeds[row]) is not None:
                self._sampler.seed(row, own)


def _spread(info: dict[str, Any], mask: np.ndarray, places: np.ndarray) -> dict[str, Any]:
    """Lay out `info`, which has a row for each of the `places` where `mask` is true, as Gymnasium does."""
    spread: dict[str, Any] = {}
    for key, rows in info.items():
        if isinstance(rows, dict):
            spread[key] = _spread(rows, mask, places)
        else:
            spread[key] = (np.empty if rows.dtype == object else np.zeros)((len(mask), *rows.shape[1:]), rows.dtype)
            spread[key][places] = rows
        spread[f"_{key}"] = mask.copy()
    return spread
