"""SB3 policies made of one of ours. Each starts as exactly that policy, with its latent at 0.

A stock MLP reads token ids as magnitudes, which is no contest. Pass one of these as the policy class, with
`policy_kwargs={"start": START}`: a run folder, a Hugging Face model's name or folder, or a policy.
"""

from copy import deepcopy
from typing import Any, cast

import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import Tensor, nn

from textenv.agents.sb3.features import PrefixFeatures
from textenv.errors import require
from textenv.policies import Policy
from textenv.runs import RunLike
from textenv.runs.loading import load_policy

LOWEST_LOGIT = -100.0
"""Stands in for −∞ at the special ids, which would make SB3's entropy NaN."""


class _OutputLayer(nn.Module):
    def __init__(self, features: Any) -> None:
        super().__init__()
        self._logits = features.policy.all_logits

    def forward(self, hidden: Tensor) -> Tensor:
        return self._logits(hidden).clamp(min=LOWEST_LOGIT)


class _QValues(_OutputLayer):
    """A learned value of the prefix, less a little for each nat by which a token trails the likeliest.

    Raw logits are far larger than most rewards, and the first updates would undo them.
    """

    def __init__(self, features: Any) -> None:
        super().__init__(features)
        self.value = nn.Linear(features.features_dim, 1)
        nn.init.zeros_(self.value.weight)

    def forward(self, hidden: Tensor) -> Tensor:
        logits = super().forward(hidden)
        return self.value(hidden.detach()) + 0.1 * (logits - logits.amax(-1, keepdim=True))


class _Detach(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return inputs.detach()


class _Residual(nn.LSTM):
    """An LSTM whose output is added to its input, at a learned strength that starts at 0."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width)
        self.strength = nn.Parameter(torch.zeros(width))

    def forward(self, inputs: Any, state: Any = None) -> Any:
        outputs, state = super().forward(inputs, state)
        return inputs + self.strength * outputs, state


class _StartsFromOurs:
    """Comes before an SB3 policy class among a subclass's bases."""

    action_net: Any

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        *,
        start: Policy | RunLike | None = None,
        **keywords: Any,
    ) -> None:
        require(start is not None, 'Say which weights to start from: policy_kwargs={"start": RUN}.')
        policy = load_policy(start)
        require(
            action_space.n == len(policy.vocabulary),
            "`start` has another vocabulary. Give it to the env as tokenizer=.",
        )
        keywords |= {"features_extractor_class": PrefixFeatures, "features_extractor_kwargs": {"policy": policy}}
        construct: Any = super().__init__
        construct(observation_space, action_space, lr_schedule, **self._defaults(policy.hidden_size) | keywords)
        self._attach(lr_schedule(1))

    def _defaults(self, width: int) -> dict[str, Any]:
        return {"net_arch": {"pi": [], "vf": [128]}, "ortho_init": False}

    def _attach(self: Any, learning_rate: float) -> None:
        """Act through the policy's own output layer. The value's loss is kept from bending the language model."""
        self.action_net = _OutputLayer(self.features_extractor)
        self.mlp_extractor.value_net.insert(0, _Detach())
        self.optimizer = self.optimizer_class(self.parameters(), lr=learning_rate, **self.optimizer_kwargs)


class TextPolicy(_StartsFromOurs, ActorCriticPolicy):
    """For `PPO` and `A2C`."""


class MaskableTextPolicy(_StartsFromOurs, MaskableActorCriticPolicy):
    """For `MaskablePPO`."""


class RecurrentTextPolicy(_StartsFromOurs, RecurrentActorCriticPolicy):
    """For `RecurrentPPO`, whose own LSTM sits on top as a residual layer."""

    def _defaults(self, width: int) -> dict[str, Any]:
        return super()._defaults(width) | {"lstm_hidden_size": width, "shared_lstm": True, "enable_critic_lstm": False}

    def _attach(self, learning_rate: float) -> None:
        self.lstm_actor = _Residual(self.features_dim)
        super()._attach(learning_rate)


class TextQPolicy(_StartsFromOurs, DQNPolicy):
    """For `DQN`. It starts by writing the greedy text."""

    def _defaults(self, width: int) -> dict[str, Any]:
        return {"net_arch": []}

    def _attach(self, learning_rate: float) -> None:
        """`make_q_net` has done it. The target network reads only replayed batches, and changes with no gradient."""
        cast(PrefixFeatures, self.q_net_target.features_extractor).keeps_state = False

    def make_q_net(self) -> QNetwork:
        network = super().make_q_net()
        network.q_net = nn.Sequential(_QValues(network.features_extractor))
        return network


def trained_policy(model: BaseAlgorithm) -> Policy:
    """A copy of the network that PPO, A2C or MaskablePPO has trained, for our agents to write with, steer or save."""
    ours = isinstance(model.policy, TextPolicy | MaskableTextPolicy)
    require(ours, "Only a TextPolicy or a MaskableTextPolicy acts by one of our networks alone. Use model.predict.")
    policy = deepcopy(cast(PrefixFeatures, model.policy.features_extractor).policy)
    policy.latent_scale = 0.0
    return policy
