"""What a user's wrappers do to one of our envs, so that every agent can honour them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import wrappers
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorRewardWrapper, VectorWrapper
from torch import Tensor
from torch.utils._pytree import tree_map_only

from textenv.envs.single import TextEnv
from textenv.envs.vector import TextVectorEnv
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.plugins import Reward, TerminalReward
from textenv.tasks.base import Task

AnyEnv = gymnasium.Env[Any, Any] | VectorEnv

_ADDED_BY_MAKE = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_RECORDERS = (
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "HumanRendering",
    "DictInfoToList",
    "Monitor",
)
"""Gymnasium's and SB3's wrappers that override `step` only to watch it."""
_NEED_NUMPY = (wrappers.vector.RecordEpisodeStatistics, wrappers.vector.NormalizeReward)


def tasks_of(env: AnyEnv) -> list[Task]:
    """The task under any wrappers: one, or one for each env of a `SyncVectorEnv`."""
    tasks = [layer.task for layer in _ours(env)]
    if not tasks:
        raise InputError(f"Expected a textenv env from gym.make or gym.make_vec (native or sync), not {env!r:.80}.")
    return tasks


def running_episodes(env: AnyEnv) -> Episodes:
    """A copy of the episodes in progress under any wrappers, with what observations leave out: examples and limits."""
    return Episodes.join([layer.episodes() for layer in _ours(env)])


def action_masks(env: AnyEnv) -> np.ndarray:
    """(num_envs, V) true at the actions that each episode under any wrappers may take next."""
    return np.vstack([layer.action_masks() for layer in _ours(env)])


def is_bare(env: AnyEnv) -> bool:
    """Whether `env` is ours, with no wrapper but those that `gym.make` adds, no override and nothing to render."""
    *outer, base = _layers(env)
    unchanged = any(type(base).step is f.step and type(base).reset is f.reset for f in (TextEnv, TextVectorEnv))
    return unchanged and env.render_mode != "human" and all(type(layer) in _ADDED_BY_MAKE for layer in outer)


def reward_changers(env: AnyEnv) -> list[Any]:
    """The layers of `env` that may make it pay something other than its task's reward, from the outside in."""
    return [layer for layer in _layers(env) if not _keeps_rewards(layer)]


def effective_reward(env: AnyEnv) -> Reward:
    """What `env` would pay for an episode, for an agent that scores texts without stepping through them."""
    reward, base = tasks_of(env)[0].reward, env.unwrapped
    others = [layer for part in base.envs[1:] for layer in _layers(part)] if isinstance(base, SyncVectorEnv) else []
    changers = [layer for layer in reward_changers(env) if not any(layer is other for other in others)]
    for layer in changers:
        if not isinstance(layer, gymnasium.RewardWrapper | VectorRewardWrapper):
            raise InputError(
                f"Only stepping shows what {type(layer).__name__} pays, and the controller scores texts before it "
                "steps. Use a RewardWrapper, or give the controller reward= to steer by."
            )
    return _WrappedReward(reward, changers[::-1]) if changers else reward


@contextmanager
def numpy_outputs(env: AnyEnv) -> Iterator[Callable[[Any], Any]]:
    """Yields a function that turns what `env` returns into NumPy, even if it was made with `tensors=True`.

    Gymnasium's wrappers that keep statistics cannot take tensors, so under those the env itself gives arrays.
    """
    base: Any = env.unwrapped
    if not getattr(base, "tensors", False):
        yield lambda outputs: outputs
        return
    base.tensors = not any(isinstance(layer, _NEED_NUMPY) for layer in _layers(env))
    try:
        yield lambda outputs: tree_map_only(Tensor, lambda tensor: tensor.numpy(force=True), outputs)
    finally:
        base.tensors = True


def _layers(env: Any) -> list[Any]:
    """Every wrapper and env in `env`, from the outside in."""
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        return [env, *_layers(env.env)]
    return [env, *(layer for part in env.envs for layer in _layers(part))] if isinstance(env, SyncVectorEnv) else [env]


def _ours(env: AnyEnv) -> list[TextEnv | TextVectorEnv]:
    return [layer for layer in _layers(env) if isinstance(layer, TextEnv | TextVectorEnv)]


def _keeps_rewards(layer: Any) -> bool:
    kind = type(layer)
    plain = (TextEnv, TextVectorEnv, SyncVectorEnv, gymnasium.Wrapper, VectorWrapper, *_ADDED_BY_MAKE)
    records = kind.__name__ in _RECORDERS and kind.__module__.startswith(("gymnasium.", "stable_baselines3."))
    return records or any(kind.step is known.step for known in plain)


class _WrappedReward(TerminalReward):
    """The return of an episode whose step rewards go through reward wrappers, innermost first."""

    name = "wrapped"

    def __init__(self, reward: Reward, layers: list[Any]) -> None:
        self._reward, self._layers = reward, layers

    def evaluate(self, episodes: Episodes) -> Tensor:
        written = episodes.written
        rewards = self._reward.score(episodes).step_rewards[written].double().numpy(force=True)
        for layer in self._layers:
            single = isinstance(layer, gymnasium.RewardWrapper)
            rewards = np.array([layer.reward(each) for each in rewards.tolist()] if single else layer.rewards(rewards))
        paid = torch.as_tensor(rewards, dtype=torch.float32, device=episodes.device)
        return paid.new_zeros(written.shape).masked_scatter(written, paid).sum(1)
