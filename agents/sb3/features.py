"""SB3's features extractor over one of our policies."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor
from torch.nn import functional

from textenv.agents.actor import Actor
from textenv.episodes import Episodes, Observations
from textenv.policies import Policy
from textenv.states import State

_ROWS_PER_BUCKET = 64


class PrefixFeatures(BaseFeaturesExtractor):
    """Reads each observation with a copy of `policy`, and gives the vector that it predicts the next token from.

    Attributes:
        keeps_state: Whether it carries the policy's state through a rollout, and so reads only each new token.
    """

    def __init__(self, observation_space: spaces.Space[Any], policy: Policy) -> None:
        super().__init__(observation_space, policy.hidden_size)
        self.policy, self.keeps_state = deepcopy(policy).eval(), True
        self.policy.freeze_for_rl()
        self._prompted = getattr(observation_space, "prompted", False)
        self._reader: _Reader | None = None

    def train(self, mode: bool = True) -> Self:
        """Dropout stays off, as it does in `Reinforce`."""
        return self

    def forward(self, observations: Observations) -> Tensor:
        """B observations → (B, hidden_size)."""
        if torch.is_grad_enabled() or not self.keeps_state:
            self._reader = None  # The weights are about to change.
            return self._read_whole(observations)
        self._reader = self._reader or _Reader(self.policy, self._prompted)
        return self._reader.hidden(observations)

    def _read_whole(self, observations: Observations) -> Tensor:
        """Prefixes of like length are read together, to spend little on padding."""
        episodes = _with_prompts(Episodes.from_observations(self.policy.vocabulary, observations), self._prompted)
        order, parts = episodes.lengths.argsort(), []
        for batch in episodes[order].batches(max(_ROWS_PER_BUCKET, len(episodes) // 8)):
            latent = torch.zeros(len(batch), self.policy.latent_size, device=batch.device)
            ids = functional.pad(batch.ids, (0, 1), value=batch.vocabulary.pad_id)
            hidden = self.policy.hidden_states(replace(batch, ids=ids, lengths=batch.lengths + 1), latent)
            parts.append(hidden.take_along_dim(batch.lengths[:, None, None], dim=1)[:, 0].float())
        return torch.cat(parts)[order.argsort()]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        """A policy with an adapter does not save its base model, which stays as it is."""
        self._reader, saved = None, self.policy.state_dict()
        for name, weight in self.policy.named_parameters(remove_duplicate=False):
            if name not in saved:
                state_dict.setdefault(f"{prefix}policy.{name}", weight)
        super()._load_from_state_dict(state_dict, prefix, *arguments)


class _Reader(Actor):
    """Follows a rollout, and leaves the choice of tokens to SB3. It may begin in the middle of an episode."""

    def __init__(self, policy: Policy, prompted: bool) -> None:
        super().__init__(policy, torch.Generator(policy.device))
        self._prompted = prompted

    def hidden(self, observations: Observations) -> Tensor:
        return self._observe(observations, draw_latents=False)[0].float()

    def _prefill(self, episodes: Episodes, latent: Tensor) -> tuple[Tensor, State]:
        return super()._prefill(_with_prompts(episodes, self._prompted), latent)


def _with_prompts(episodes: Episodes, prompted: bool) -> Episodes:
    """An observation does not show where its prompt ends, and a policy only needs to know that it has one."""
    return replace(episodes, prompt_lengths=episodes.lengths.clamp(max=int(prompted)))
