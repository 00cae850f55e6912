"""SB3 callbacks for `Reinforce`'s KL penalty, reward scaling and updates of learned rewards."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import SubprocVecEnv

from textenv.agents.actor import Actor
from textenv.agents.reinforce.scale import ReturnScale
from textenv.agents.reinforce.settings import DEFAULT_KL
from textenv.agents.rollouts import update_rewards
from textenv.agents.sb3.policies import LOWEST_LOGIT
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.policies import Policy
from textenv.runs import RunLike
from textenv.runs.loading import load_policy


class KlAnchor(BaseCallback):
    """Adds `Reinforce`'s KL penalty and reward scaling to an on-policy agent's rewards. Logged returns are unchanged.

    It also adds the agent's own log-probability to any term that counts it, as `Teacher` does.

    Args:
        reference: The policy to stay close to.
        kl: The weight of the KL penalty.
        normalize: Divide rewards by the standard deviation of the returns so far.
    """

    def __init__(self, reference: Policy | RunLike, kl: float = DEFAULT_KL, normalize: bool = True) -> None:
        super().__init__()
        self._actor, self._kl = Actor(deepcopy(load_policy(reference)).eval()), kl
        self._scale, self._divisor = ReturnScale() if normalize else None, 1.0
        self._returns, self._mean_return, self._log_prob_weight = np.zeros(0), 0.0, 0.0

    def _init_callback(self) -> None:
        require(isinstance(self.model, OnPolicyAlgorithm), "KlAnchor needs an on-policy agent, such as PPO or A2C.")
        self._actor.policy.to(self.model.device)
        self._log_prob_weight = self.training_env.get_attr("log_prob_weight", 0)[0]
        if len(self._returns) != self.training_env.num_envs:
            self._returns = np.zeros(self.training_env.num_envs)

    def _on_step(self) -> bool:
        rewards, dones = self.locals["rewards"], self.locals["dones"]
        if self._log_prob_weight:
            rewards += self._log_prob_weight * self.locals["log_probs"].numpy(force=True)
        for row in np.flatnonzero(dones):  # An episode that the reward could not score gets the latest mean.
            if not self.locals["infos"][row].get("scored", True):
                rewards[row] = self._mean_return
        self._returns += rewards
        if dones.any():
            self._mean_return += 0.1 * (self._returns[dones].mean() - self._mean_return)
        if self._scale and dones.any():
            self._divisor = self._scale.update(torch.from_numpy(self._returns[dones]))
            self.logger.record("rollout/reward_scale", self._divisor)
        self._returns[dones] = 0
        actions = torch.as_tensor(self.locals["actions"], device=self.model.device)
        masks = self.locals.get("action_masks")  # MaskablePPO's.
        allowed = None if masks is None else torch.tensor(masks, dtype=torch.bool, device=self.model.device)
        reference = self._actor.log_probs(self.locals["obs_tensor"], actions, allowed).clamp(min=LOWEST_LOGIT)
        log_ratio = (self.locals["log_probs"] - reference).numpy(force=True)
        rewards[:] = rewards / self._divisor - self._kl * log_ratio
        self.logger.record_mean("rollout/kl_per_token", float(log_ratio.mean()))
        return True


class UpdateRewards(BaseCallback):
    """Lets learned plug-ins, such as a discriminator with data, learn from every `batch_size` finished episodes."""

    def __init__(self, batch_size: int = 128) -> None:
        super().__init__()
        self._batch_size, self._finished = batch_size, list[Any]()

    def _init_callback(self) -> None:
        apart = isinstance(self.training_env.unwrapped, SubprocVecEnv)
        require(not apart, "Rewards in other processes cannot be updated. Use TextVecEnv, which is faster too.")

    def _on_step(self) -> bool:
        self._finished += [info["terminal_observation"] for info in self.locals["infos"] if "text" in info]
        if len(self._finished) >= self._batch_size:
            tasks = self.training_env.get_attr("task")
            episodes = Episodes.from_observations(tasks[0].vocabulary, torch.utils.data.default_collate(self._finished))
            for name, value in update_rewards(tasks, episodes).items():
                self.logger.record(name, value)
            self._finished.clear()
        return True
