"""The agents that a benchmark can compare."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from textenv.agents import sb3
from textenv.agents.control.controller import GuiderMPC
from textenv.agents.reinforce import Reinforce, ReinforceSettings
from textenv.envs.wrappers import action_masks
from textenv.errors import require
from textenv.plugins.expression import load_from_file
from textenv.policies import Policy


class Contestant(Protocol):
    """An agent as the benchmark uses it. `learn` is called many times, and `num_timesteps` must go on counting.

    If `predict` has an `env` keyword, it is given the env that is being stepped. For its KL to be measured, it also has
    `log_probs(observation, actions, env)`: the (B,) log-probabilities of the actions that `predict` has just returned.
    """

    num_timesteps: int

    def learn(self, total_timesteps: int, /) -> object: ...

    @property
    def predict(self) -> Callable[..., tuple[Any, Any]]:
        """SB3's `predict(observation, state=, episode_start=)`, which returns the actions and the next state."""


@dataclass(frozen=True)
class Entry:
    """The arguments that every benchmarked agent is built from.

    Attributes:
        envs: The vector env to train in.
        policy: Its own copy of the starting weights.
        seed: The agent's random seed.
        kl: The weight of the KL penalty. It is 0 when the starting weights are random.
        learning_rate: The learning rate for this trial.
        device: Where to train.
    """

    envs: VectorEnv
    policy: Policy
    seed: int
    kl: float
    learning_rate: float
    device: str


class _Random:
    """Samples uniformly from the tokens that are allowed."""

    num_timesteps = 0

    def __init__(self, entry: Entry) -> None:
        self._rng = np.random.default_rng(entry.seed)

    def learn(self, total_timesteps: int) -> None:
        """It is never trained."""

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, *, env: VectorEnv
    ) -> tuple[np.ndarray, None]:
        masks = action_masks(env)
        return (masks.cumsum(1) > self._rng.integers(masks.sum(1))[:, None]).argmax(1), None

    def log_probs(self, observation: Any, actions: np.ndarray, env: VectorEnv) -> np.ndarray:
        return -np.log(action_masks(env).sum(1))


class _Sb3:
    """An SB3 algorithm on the batched env, with our network, our KL penalty and our reward updates."""

    def __init__(self, algorithm: Any, policy_class: type, settings: dict[str, Any], entry: Entry) -> None:
        self._model = algorithm(
            policy_class,
            sb3.TextVecEnv(entry.envs),
            learning_rate=entry.learning_rate,
            gamma=1.0,
            policy_kwargs={"start": entry.policy},
            seed=entry.seed,
            device=entry.device,
            **settings,
        )
        self._model.set_logger(Logger(None, []))
        self._callbacks: list[BaseCallback] = [sb3.UpdateRewards(entry.envs.num_envs)]
        if algorithm is not DQN:
            self._callbacks.append(sb3.KlAnchor(entry.policy, entry.kl))
        self.num_timesteps = 0

    def learn(self, total_timesteps: int) -> None:
        self._model.learn(total_timesteps, self._callbacks, reset_num_timesteps=False)
        self.num_timesteps = self._model.num_timesteps

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, *, env: VectorEnv
    ) -> tuple[np.ndarray, Any]:
        masks = {"action_masks": action_masks(env)} if isinstance(self._model, MaskablePPO) else {}
        greedy = isinstance(self._model, DQN)
        actions, state = self._model.predict(observation, state, episode_start, deterministic=greedy, **masks)
        return actions, state

    def log_probs(self, observation: Any, actions: np.ndarray, env: VectorEnv) -> np.ndarray:
        """SB3's policy keeps the distribution that it last sampled from. DQN's choice is certain."""
        if isinstance(self._model, DQN):
            return np.zeros(len(actions))
        tokens = torch.as_tensor(actions, device=self._model.device)
        return self._model.policy.action_dist.log_prob(tokens).numpy(force=True)


def _reinforce(entry: Entry) -> Reinforce:
    settings = ReinforceSettings(kl=entry.kl, learning_rate=entry.learning_rate)
    return Reinforce(entry.envs, entry.policy, settings=settings, seed=entry.seed, device=entry.device)


# A rollout is a little longer than a sentence, so that SB3's updates are about the size of ours.
_PPO = {"n_steps": 16, "batch_size": 256, "n_epochs": 2}
_A2C = {"n_steps": 16, "gae_lambda": 0.95, "use_rms_prop": False, "normalize_advantage": True}
_DQN = {
    "buffer_size": 100_000,
    "batch_size": 128,
    "train_freq": 2,
    "target_update_interval": 2000,
    "exploration_initial_eps": 0.05,
}
CONTESTANTS: dict[str, Callable[[Entry], Contestant]] = {
    "random": _Random,
    "pretrained": _reinforce,
    "reinforce": _reinforce,
    "reinforce-default": _reinforce,
    "mpc": lambda entry: GuiderMPC(entry.policy, entry.envs, seed=entry.seed, device=entry.device),
    "ppo": partial(_Sb3, PPO, sb3.TextPolicy, _PPO),
    "a2c": partial(_Sb3, A2C, sb3.TextPolicy, _A2C),
    "dqn": partial(_Sb3, DQN, sb3.TextQPolicy, _DQN),
    "maskable-ppo": partial(_Sb3, MaskablePPO, sb3.MaskableTextPolicy, _PPO),
    "recurrent-ppo": partial(_Sb3, RecurrentPPO, sb3.RecurrentTextPolicy, _PPO),
}
UNTRAINED = ("random", "pretrained")
UNTUNED = (*UNTRAINED, "mpc", "reinforce-default")
"""These keep `Reinforce`'s default learning rate, whatever rates the others try."""


def contestant(name: str) -> Callable[[Entry], Contestant]:
    """Look up a built-in agent, or load `FILE.py:NAME`: a function from an `Entry` to a `Contestant`."""
    file, _, function = name.rpartition(":")
    if file.endswith(".py"):
        return load_from_file(Path(file).expanduser(), function)
    require(name in CONTESTANTS, f"There is no agent {name!r}. Use FILE.py:NAME, or one of {', '.join(CONTESTANTS)}.")
    return CONTESTANTS[name]
