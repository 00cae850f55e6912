"""Getting scored episodes out of an env: in one call where that is the same as stepping, and by stepping where not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from torch import Tensor

from textenv.agents.actor import Actor
from textenv.envs.wrappers import AnyEnv, is_bare, numpy_outputs, reward_changers, running_episodes, tasks_of
from textenv.episodes import Episodes
from textenv.plugins import DenseReward
from textenv.plugins.stepping import DenseStates, allowed_along
from textenv.plugins.terms import Term
from textenv.policies import Policy
from textenv.policies.decoding import decode
from textenv.policies.draws import Draws, Recorder
from textenv.tasks.base import Task


@dataclass(frozen=True)
class Rollout:
    """A batch of finished episodes, on the policy's device.

    Attributes:
        episodes: What the env holds, `max_length` wide.
        actions: (B, T) what the policy chose. Only a wrapper can make it differ from `episodes.ids`.
        latent: (B, latent_size) what the policy drew for each episode.
        credits: By term, (B, T) what each token earned.
        discounts: By term, its discount.
        missing: By term, (B,) true where a reward function returned None.
        log_prob_terms: The terms that count the policy's own log-probability, each with its key in `term_rewards`.
        starts: The episodes as they began.
        constraints: The plug-ins that masked the policy's choices.
        draws: The sampler's own log-probabilities and their gradients, if they were kept.
    """

    episodes: Episodes
    actions: Tensor
    latent: Tensor
    term_rewards: dict[str, Tensor]
    discounts: dict[str, float]
    missing: dict[str, Tensor] = field(default_factory=dict)
    log_prob_terms: Sequence[tuple[str, Term]] = ()
    starts: Episodes | None = None
    constraints: Sequence[DenseReward] = ()
    draws: Draws | None = None

    @torch.no_grad()
    def allowed(self, rows: Tensor, special: Tensor) -> Tensor | None:
        """The masks of `rows`, as `Policy.log_probs` takes them. They are too large to keep, so they are made anew."""
        if not self.constraints or self.starts is None:
            return None
        return allowed_along(self.constraints, self.starts[rows], self.episodes[rows], special)

    @property
    def scored(self) -> Tensor:
        """(B,) false where every term is missing."""
        present = [~self.missing[name] for name in self.missing] if len(self.missing) == len(self.term_rewards) else []
        return torch.stack(present).any(0) if present else torch.ones_like(self.episodes.lengths, dtype=torch.bool)


class Collector:
    """Plays a policy in a textenv env, single or vector, bare or wrapped.

    Attributes:
        task: The env's task.
        tasks: That of each env, if there are several.
        whole: Whether episodes are sampled whole and scored in one call. Nothing of the user's may be in the way.
    """

    def __init__(self, env: AnyEnv) -> None:
        self.tasks = tasks_of(env)
        self.task = self.tasks[0]
        self.whole, self._changes_rewards = is_bare(env), bool(reward_changers(env))
        self.envs = env if isinstance(env, VectorEnv) else SyncVectorEnv([lambda: env])

    def batch_size(self, for_one_env: int) -> int:
        """How many episodes the env's size asks for at a time."""
        return self.envs.num_envs if self.envs.num_envs > 1 else for_one_env

    def collect(
        self, policy: Policy, size: int, seed: int, *, group: int = 1, temperature: float = 1.0, keep: bool = False
    ) -> Rollout:
        """`size` episodes, or the next multiple of `num_envs` when stepping. The same `seed` gives the same prompts.

        Episodes come in groups of `group` that share a prompt. `keep` asks for the rollout's `draws`, which need whole
        episodes, a frozen linear output layer, and a sampler that is no CUDA graph.
        """
        if not self.whole:
            count = self.envs.num_envs
            seeds = ([seed + row // group for row in range(first, first + count)] for first in range(0, size, count))
            with numpy_outputs(self.envs) as to_numpy:
                rounds = [self._play(policy, each, temperature, to_numpy) for each in seeds]
            starts, played, *tensors = zip(*rounds, strict=True)
            actions, latent, paid = map(torch.cat, tensors)
            return self._scored(Episodes.join(starts), Episodes.join(played), actions, latent, paid)
        head = policy.frozen_head() if keep and not policy.replays else None
        recorder = None if head is None else Recorder(policy, head, temperature)
        start, episodes, latent = self.sample(policy, size, seed, group, temperature, recorder)
        draws = recorder.draws(episodes) if recorder else None
        return replace(self._scored(start, episodes, episodes.ids, latent), draws=draws)

    @torch.no_grad()
    def sample(
        self,
        policy: Policy,
        size: int,
        seed: int,
        group: int = 1,
        temperature: float = 1.0,
        recorder: Recorder | None = None,
    ) -> tuple[Episodes, Episodes, Tensor]:
        """Some of the env's prompts, the whole episodes from them, unscored, and their latents."""
        choices = self.task.sample_starts(np.random.default_rng(seed), size).repeat(group)[:size]
        start, latent = self.task.starts(choices).to(policy.device), policy.prior(size) * (temperature > 0)
        (hidden, state), constraints = policy.prefill(start, latent), self.task.reward.constraints
        constraint = DenseStates.read(constraints, start) if constraints else None
        done = decode(policy, start, hidden, state, temperature=temperature, constraint=constraint, recorder=recorder)
        return start, done, latent

    def _scored(
        self, starts: Episodes, episodes: Episodes, actions: Tensor, latent: Tensor, paid: Tensor | None = None
    ) -> Rollout:
        """The reward's terms, each with its discount. If a wrapper may change rewards, what was paid is the term."""
        reward = self.task.reward
        scores = reward.score(episodes.to(self.task.device))
        own = [(name, term) for name, term in reward.terms.items() if term.log_prob_weight]
        rollout = partial(Rollout, episodes, actions, latent, starts=starts, constraints=reward.constraints)
        if paid is not None and self._changes_rewards:
            missing = {"wrapped": ~scores.scored.to(paid.device)}
            return rollout({"wrapped": paid}, {"wrapped": 1.0}, missing, [("wrapped", term) for _, term in own])
        term_rewards, missing = (
            {n: t.to(episodes.device) for n, t in d.items()} for d in (scores.term_rewards, scores.missing)
        )
        return rollout(term_rewards, scores.discounts, missing, own)

    def _play(
        self, policy: Policy, seeds: Any, temperature: float, to_numpy: Callable[[Any], Any]
    ) -> tuple[Episodes, Episodes, Tensor, Tensor, Tensor]:
        """The first episode of each env. One that ends early plays on, unrecorded, until the rest have ended."""
        envs, actor = self.envs, Actor(policy, constraints=self.task.reward.constraints)
        observations, _ = envs.reset(seed=seeds)
        chosen = actor.act(observations, temperature, envs)
        known, latent = running_episodes(envs).to(policy.device), actor.latent
        start = replace(actor.seen, limits=known.limits, stop=known.stop).with_examples(known.examples)
        ids, lengths, actions = start.ids.clone(), start.lengths.clone(), torch.zeros_like(start.ids)
        paid, rows = torch.zeros_like(ids, dtype=torch.float32), torch.arange(len(ids), device=ids.device)
        while True:
            observations, rewards, terminated, truncated, _ = to_numpy(envs.step(chosen.numpy(force=True)))
            done, columns = np.logical_or(terminated, truncated), lengths[rows]
            ids[rows, columns] = actions[rows, columns] = chosen[rows]
            paid[rows, columns] = torch.as_tensor(rewards, dtype=paid.dtype, device=ids.device)[rows]
            lengths[rows] += 1
            rows = rows[~torch.as_tensor(done, device=ids.device)[rows]]
            if not len(rows):
                played = replace(start, ids=ids, lengths=lengths, prompt_lengths=start.lengths)
                return start, played.cut_at_stop(played.last) if played.stop else played, actions, latent, paid
            if done.any() and envs.metadata["autoreset_mode"] == AutoresetMode.DISABLED:
                observations, _ = envs.reset(options={"reset_mask": done})
            chosen = actor.act(observations, temperature, envs)
            ids[rows] = actor.seen.ids[rows]


def update_rewards(tasks: Sequence[Task], episodes: Episodes) -> dict[str, float]:
    """Let each plug-in learn from `episodes`, once however many envs share it, and return what they log."""
    plugins = dict.fromkeys(plugin for task in tasks for plugin in task.reward.unwrapped_plugins)
    episodes = episodes.to(tasks[0].device)
    return {f"{plugin.name}/{name}": value for plugin in plugins for name, value in plugin.update(episodes).items()}
