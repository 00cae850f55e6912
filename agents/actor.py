"""A policy that answers observations."""

from dataclasses import replace

import torch
from torch import Tensor

from textenv.decoding import next_tokens, read
from textenv.episodes import Episodes, Observations
from textenv.networks import Policy
from textenv.states import State, put_rows


class Actor:
    """Follows a batch of episodes through their observations, at a constant cost for each step.

    A row that is its previous observation plus one token keeps its state and its latent. Any other is a new episode,
    and what it holds is its prompt.

    Attributes:
        seen: The latest observations.
        latent: The latent of each of them.
    """

    def __init__(self, policy: Policy, generator: torch.Generator | None = None) -> None:
        self.policy, self.generator = policy, generator
        self.seen = Episodes.from_prompts(policy.vocabulary, [], 1)
        self.latent = torch.empty(0)
        self._state: State = ()

    @torch.no_grad()
    def act(self, observations: Observations, temperature: float = 1.0) -> Tensor:
        """A batch of observations → (B,) actions."""
        tokens, _ = self._observe(observations, draw_latents=temperature > 0)
        actions, self._state = next_tokens(self.policy, tokens, self._state, temperature, self.generator)
        return actions

    @torch.no_grad()
    def log_probs(self, observations: Observations, actions: Tensor) -> Tensor:
        """(B,) the log-probability of someone else's actions, with the latent at 0."""
        tokens, _ = self._observe(observations, draw_latents=False)
        hidden, self._state = self.policy(tokens[:, None], self._state)
        return self.policy.all_logits(hidden[:, 0]).log_softmax(-1).gather(1, actions[:, None])[:, 0]

    def _observe(self, observations: Observations, *, draw_latents: bool) -> tuple[Tensor, Tensor]:
        """Bring the state up to just before each row's newest token. Returns those tokens, and the new rows."""
        policy, before = self.policy, self.seen
        now = Episodes.from_observations(policy.vocabulary, observations).to(policy.device)
        policy.check_episodes(now)
        if before.ids.shape == now.ids.shape:
            follows = ((now.ids == before.ids) | now.last).all(1) & (now.lengths == before.lengths + 1)
            if now.sources is not None:
                follows &= (now.sources == before.source_ids).all(1) & (now.target_values == before.target_values)
            self.seen = replace(now, prompt_lengths=torch.where(follows, before.prompt_lengths, now.lengths))
            fresh = torch.nonzero(~follows & ~now.ended)[:, 0]
        else:
            self.seen, fresh = replace(now, prompt_lengths=now.lengths), torch.arange(len(now), device=now.device)
            self.latent = torch.zeros(len(now), policy.latent_size, device=now.device)
            self._state = policy.start(self.latent)
        if len(fresh):
            latent = policy.prior(len(fresh), self.generator) * draw_latents
            self.latent = self.latent.index_copy(0, fresh, latent)
            self._state = put_rows(self._state, fresh, read(policy, now[fresh], latent)[1])
        return policy.inputs(now.ids).gather(1, now.lengths[:, None])[:, 0], fresh
