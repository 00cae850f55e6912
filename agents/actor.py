"""Answering observations, with a policy alone or with a planner."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from textenv.envs.wrappers import AnyEnv, running_episodes
from textenv.episodes import Episodes, Observations
from textenv.plugins import Chunk, DenseReward
from textenv.plugins.stepping import DenseStates
from textenv.policies import Policy
from textenv.policies.decoding import choose
from textenv.states import State, put_rows


class Actor:
    """Follows a batch of episodes through their observations, at a constant cost for each step.

    A row that is its previous observation plus one token keeps its state and its latent. Any other is a new episode,
    and what it holds is its prompt.

    Args:
        constraints: The plug-ins whose forbidden tokens it never chooses.

    Attributes:
        seen: The latest observations.
        latent: The latent of each of them.
    """

    def __init__(
        self, policy: Policy, generator: torch.Generator | None = None, constraints: Sequence[DenseReward] = ()
    ) -> None:
        self.policy, self.generator, self._constraints = policy, generator, constraints
        self.seen = Episodes.from_prompts(policy.vocabulary, [], 1)
        self.latent = torch.empty(0)
        self._state: State = ()
        self._masks = DenseStates(self.seen, {})

    @torch.no_grad()
    def act(self, observations: Observations, temperature: float = 1.0, env: AnyEnv | None = None) -> Tensor:
        """A batch of observations → (B,) actions. `env`, if they are its own, has their examples and limits."""
        hidden, fresh = self._observe(observations, draw_latents=temperature > 0)
        allowed = self._allowed(with_context(self.seen, env), fresh) if self._constraints else None
        return choose(self.policy, hidden, temperature, self.generator, allowed=allowed)[:, 0]

    @torch.no_grad()
    def log_probs(self, observations: Observations, actions: Tensor, allowed: Tensor | None = None) -> Tensor:
        """(B,) the log-probability of someone else's actions among those `allowed`, with the latent at 0."""
        hidden, _ = self._observe(observations, draw_latents=False)
        logits = self.policy.all_logits(hidden)
        logits = logits if allowed is None else logits.where(allowed, -torch.inf)
        return logits.log_softmax(-1).gather(1, actions[:, None])[:, 0]

    def _allowed(self, seen: Episodes, fresh: Tensor) -> Tensor:
        """Bring the constraints' states up to date. Returns the (B, V) tokens that may come next."""
        if len(fresh) == len(seen):
            self._masks = DenseStates.read(self._constraints, seen)
        else:
            newest = (seen.lengths[:, None] - 1).clamp(min=0)
            _, masks = self._masks.after(Chunk(seen, seen.ids.gather(1, newest), newest))
            self._masks = masks.restarted(fresh, seen) if len(fresh) else masks
        allowed = self._masks.allowed(self.policy.special)
        self._masks.check(~allowed.any(1), seen)
        return allowed

    def _observe(self, observations: Observations, *, draw_latents: bool) -> tuple[Tensor, Tensor]:
        """Bring the state up to date. Returns what predicts each row's next token, and the rows that are new."""
        policy = self.policy
        self.seen, fresh = followed(policy, self.seen, observations)
        now = self.seen
        if len(fresh) == len(now):
            self.latent = policy.prior(len(now), self.generator) * draw_latents
            hidden, self._state = self._prefill(self.seen, self.latent)
            return hidden, fresh
        hidden, self._state = policy.step(policy.inputs(now.ids).gather(1, now.lengths[:, None])[:, 0], self._state)
        if len(fresh):
            self.latent = self.latent.index_copy(0, fresh, policy.prior(len(fresh), self.generator) * draw_latents)
            new, state = self._prefill(self.seen[fresh], self.latent[fresh])
            hidden, self._state = hidden.index_copy(0, fresh, new.to(hidden.dtype)), put_rows(self._state, fresh, state)
        return hidden, fresh

    def _prefill(self, episodes: Episodes, latent: Tensor) -> tuple[Tensor, State]:
        return self.policy.prefill(episodes, latent)


def followed(policy: Policy, before: Episodes, observations: Observations) -> tuple[Episodes, Tensor]:
    """The observed episodes, and the new rows: any that is not its row of `before` plus a token is all prompt."""
    now = Episodes.from_observations(policy.vocabulary, observations).to(policy.device)
    policy.check_episodes(now)
    if before.ids.shape != now.ids.shape:
        return replace(now, prompt_lengths=now.lengths), torch.arange(len(now), device=now.device)
    follows = ((now.ids == before.ids) | now.last).all(1) & (now.lengths == before.lengths + 1) & ~before.ended
    for old, new in ((before.sources, now.sources), (before.targets, now.targets)):
        if old is not None and new is not None:
            follows &= (old == new).view(len(now), -1).all(1)
    return replace(now, prompt_lengths=torch.where(follows, before.prompt_lengths, now.lengths)), torch.nonzero(
        ~follows
    )[:, 0]


def with_context(seen: Episodes, env: AnyEnv | None) -> Episodes:
    """The episodes of `env`, with what observations leave out, if they are the ones `seen`. Otherwise those."""
    if env is None:
        return seen
    running = running_episodes(env).to(seen.device)
    same = running.ids.equal(seen.ids) and (seen.sources is None or running.source_ids.equal(seen.sources))
    return running if same else seen


class PlanningActor:
    """Has `write` finish each new episode, and follows that text. A row that leaves its text is planned again."""

    def __init__(self, policy: Policy, write: Callable[[Episodes, float], Episodes]) -> None:
        self._policy, self._write = policy, write
        self._seen = Episodes.from_prompts(policy.vocabulary, [], 1)
        self._plans = self._seen.ids

    @torch.no_grad()
    def act(self, observations: Observations, temperature: float = 1.0, env: AnyEnv | None = None) -> Tensor:
        """As `Actor.act`. `temperature` is that of the proposals."""
        seen, fresh = followed(self._policy, self._seen, observations)
        vocabulary, plans = seen.vocabulary, self._plans if len(fresh) < len(seen) else seen.ids.clone()
        left = ((seen.ids != plans) & (seen.positions < seen.lengths[:, None])).any(1)
        due = left.index_fill(0, fresh, True) | (plans.gather(1, seen.ahead(1))[:, 0] == vocabulary.pad_id)
        if (due & ~seen.ended).any():
            known = with_context(seen, env)
            if len(rows := torch.nonzero(due & ~known.ended)[:, 0]):
                plans[rows] = self._write(known[rows], temperature).ids
        self._seen, self._plans = seen, plans
        planned = plans.gather(1, seen.ahead(1))[:, 0]
        return planned.masked_fill(seen.ended | (planned == vocabulary.pad_id), vocabulary.eos_id)
