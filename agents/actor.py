"""A policy that answers observations."""

import numpy as np
import torch
from torch import Tensor

from textenv.decoding import next_tokens, read
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks import Policy
from textenv.states import State, put_rows


class Actor:
    """Follows a batch of episodes through their observations, at a constant cost for each step.

    A row that is its previous observation plus one token keeps its state and its latent. Any other is read afresh.

    Attributes:
        seen: The latest observations.
        latent: The latent of each of them.
    """

    def __init__(self, policy: Policy, generator: torch.Generator | None = None) -> None:
        self._policy, self._generator = policy, generator
        self.seen: Episodes | None = None
        self.latent = torch.empty(0)
        self._state: State = ()

    @torch.no_grad()
    def act(self, observations: np.ndarray, temperature: float = 1.0) -> Tensor:
        """(B, max_length) token ids → (B,) actions."""
        tokens = self.observe(observations, draw_latents=temperature > 0)
        actions, self._state = next_tokens(self._policy, tokens, self._state, temperature, self._generator)
        return actions

    def observe(self, observations: np.ndarray, *, draw_latents: bool) -> Tensor:
        """Bring the state up to just before each row's newest token, and return those (B,) tokens."""
        policy, before = self._policy, self.seen
        now = observed(policy, observations)
        if before is None or before.ids.shape != now.ids.shape:
            fresh = torch.arange(len(now), device=now.device)
            self.latent = torch.zeros(len(now), policy.latent_size, device=now.device)
            self._state = policy.start(self.latent)
        else:
            same_start = ((now.ids == before.ids) | now.last).all(1)
            fresh = torch.nonzero(~same_start | (now.lengths != before.lengths + 1))[:, 0]
        if len(fresh):
            latent = policy.prior(len(fresh), self._generator) * draw_latents
            self.latent = self.latent.index_copy(0, fresh, latent)
            self._state = put_rows(self._state, fresh, read(policy, now[fresh], latent)[1])
        self.seen = now
        return policy.inputs(now.ids).gather(1, now.lengths[:, None])[:, 0]


def observed(policy: Policy, observations: np.ndarray) -> Episodes:
    """Observations as episodes in progress."""
    vocabulary = policy.vocabulary
    is_ids = observations.ndim == 2 and observations.dtype.kind in "iu"
    require(
        is_ids and 0 <= observations.min() <= observations.max() < len(vocabulary),
        "A policy reads observations of token ids, as the env gives them. No wrapper may change their form.",
    )
    ids = torch.tensor(observations, dtype=torch.long, device=policy.device)
    lengths = ((ids != vocabulary.pad_id) * torch.arange(1, ids.shape[1] + 1, device=ids.device)).amax(1)
    return Episodes(vocabulary, ids, lengths, lengths)
