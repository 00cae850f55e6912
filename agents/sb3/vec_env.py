"""SB3's face on the batched core."""

import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from textenv.envs.core import observation_row
from textenv.envs.single import info_row
from textenv.envs.wrappers import numpy_outputs, tasks_of
from textenv.errors import require


class TextVecEnv(VecEnv):
    """What `gym.make_vec` returns, as an SB3 `VecEnv`. It resets in the same step, and is its own `Monitor`.

    The envs are one object, so an attribute is the same for all of them.
    """

    def __init__(self, envs: VectorEnv) -> None:
        require(isinstance(envs, VectorEnv), "TextVecEnv takes what gym.make_vec returns.")
        require(envs.metadata["autoreset_mode"] != AutoresetMode.SAME_STEP, "Leave autoreset_mode at its default.")
        self.envs, self.task = envs, tasks_of(envs)[0]
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self._actions = np.zeros(envs.num_envs, np.int64)
        self._returns, self._steps, self._began = np.zeros(envs.num_envs), np.zeros_like(self._actions), time.time()

    def reset(self) -> Any:
        """An option that only some envs were given is left empty in the others."""
        keys = {key for options in self._options for key in options}
        options = {key: [each.get(key, None if key == "target" else "") for each in self._options] for key in keys}
        seeds: Any = None if self._seeds[0] is None else self._seeds
        with numpy_outputs(self.envs) as to_numpy:
            observations, _ = to_numpy(self.envs.reset(seed=seeds, options=options or None))
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = self._steps[:] = 0
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        with numpy_outputs(self.envs) as to_numpy:
            return self._step(to_numpy)

    def _step(self, to_numpy: Callable[[Any], Any]) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, info = to_numpy(self.envs.step(self._actions))
        dones = terminated | truncated
        self._returns += rewards
        self._steps += 1
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": cut} for cut in (truncated & ~terminated).tolist()]
        for row in np.flatnonzero(dones).tolist():
            episode = {"r": self._returns[row], "l": self._steps[row], "t": time.time() - self._began}
            final = {"terminal_observation": observation_row(observations, row), "episode": episode}
            infos[row] |= info_row(info, row) | final
        if dones.any():
            self._returns[dones] = self._steps[dones] = 0
            observations, _ = to_numpy(self.envs.reset(options={"reset_mask": dones}))
        return observations, rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        self.envs.close()

    def render(self, mode: str | None = None) -> Any:
        return self.envs.render()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.envs.unwrapped, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        require(indices is None, "The envs of a TextVecEnv share their attributes, so set one for all of them.")
        setattr(self.envs.unwrapped, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        """Call a method that gives a row for each env, such as `action_masks`."""
        rows = getattr(self.envs.unwrapped, method_name)(*args, **kwargs)
        return [rows[index] for index in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gymnasium.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]
