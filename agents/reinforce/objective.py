"""From a scored batch to the losses of its gradient steps."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from textenv.agents.reinforce import advantages
from textenv.agents.reinforce.loss import clipped_loss, kl_loss, policy_gradient_loss
from textenv.agents.reinforce.scale import ReturnScale
from textenv.agents.reinforce.settings import ReinforceSettings
from textenv.agents.rollouts import Rollout
from textenv.backend import distributed
from textenv.policies import Policy
from textenv.states import distinct_rows

_GRPO_EPSILON = 1e-4


class Objective:
    """One rollout's policy-gradient loss, for any number of epochs.

    The KL penalty is an undiscounted reward, which gives the gradient of the KL between whole texts; in GRPO it is a
    term of the loss instead. The entropy bonus counts for its own token alone, as in A2C: carried back, it would pay
    for generating on and on.

    Args:
        reference: The policy that the KL penalty is from, if there is one.
        scale: The running scale of the returns, which this batch's are added to.
        greedy: For the self-critical baseline, the greedy rollout on the same prompts.

    Attributes:
        terms: Each reward term's (B,) totals.
    """

    def __init__(
        self,
        policy: Policy,
        reference: Any,
        settings: ReinforceSettings,
        scale: ReturnScale,
        rollout: Rollout,
        greedy: Rollout | None = None,
    ) -> None:
        self._policy, self._settings, self._rollout, self._greedy = policy, settings, rollout, greedy
        self._draws = rollout.draws
        self._episodes = episodes = rollout.episodes.trimmed()
        size, self._grpo = settings.micro_batch_size or len(episodes), settings.baseline == "group"
        self._parts = torch.arange(len(episodes), device=episodes.device).split(size)
        self._rewards = self._rewards_of(rollout)
        self.terms = {name: each.sum(1) for name, each in self._rewards.items()}
        self._totals, self._groups = (
            torch.stack(list(self.terms.values())).sum(0),
            advantages.shared_groups(rollout.episodes),
        )
        totals, scored = distributed.concatenated(self._totals), distributed.concatenated(rollout.scored)
        self._spreads = advantages.own_share(advantages.group_std(totals, self._groups, scored))
        self._scale = scale.update(totals[scored]) if settings.normalize and not self._grpo else 1.0
        tokens = episodes.written.sum(1).float()
        mean = distributed.mean(tokens.mean()) if self._grpo else 1.0
        self._divisors = tokens if settings.length_normalized else torch.ones_like(tokens) * mean
        self._reference = reference and self._fixed_log_probs(reference)
        self._old = torch.zeros_like(episodes.ids, dtype=torch.float32)
        self._advantages: Tensor | None = None

    def losses(self, epoch: int) -> Iterator[Tensor]:
        """A loss for each micro-batch. Their sum is the batch's. Each is computed only once it is asked for."""
        settings, count = self._settings, len(self._episodes)
        in_returns = settings.entropy or (self._reference is not None and not self._grpo)
        if epoch:
            self._draws = None
        elif self._draws or len(self._parts) > 1 or not in_returns:  # A baseline needs every micro-batch's returns.
            self._advantages = self._estimate(self._fixed_log_probs(self._policy) if in_returns else self._old)
        for rows in self._parts:
            log_probs, divisors = self._trained_log_probs(rows), self._divisors[rows]
            if not epoch:
                self._old[rows] = log_probs.detach()
            if self._advantages is None:
                self._advantages = self._estimate(self._old)
            if epoch:
                loss = clipped_loss(log_probs - self._old[rows], self._advantages[rows], divisors, settings.clip_range)
            else:
                loss = policy_gradient_loss(log_probs, self._advantages[rows], divisors)
            if self._grpo and self._reference is not None:
                loss = loss + (settings.kl or 0) * kl_loss(log_probs, self._old[rows], self._reference[rows], divisors)
            yield loss * (len(log_probs) / count)

    def metrics(self) -> dict[str, Tensor]:
        """What to log of the batch, once the first epoch is over. Each is to be averaged."""
        episodes, totals = self._episodes, self._totals
        metrics = {"reward": totals, **{f"reward/{name}": each for name, each in self.terms.items()}}
        metrics |= {"reward_std": totals.std(correction=0), "frac_reward_zero_std": self._spreads == 0}
        if not self._grpo:
            metrics["reward_scale"] = totals.new_full((), self._scale)
        metrics |= {"length": episodes.text_lengths - episodes.prompt_lengths, "capped": self._rollout.episodes.capped}
        metrics["entropy"] = -self._old.sum() / episodes.written.sum()
        return metrics if self._reference is None else metrics | {"kl": (self._old - self._reference).sum(1)}

    @torch.no_grad()
    def _rewards_of(self, rollout: Rollout) -> dict[str, Tensor]:
        """Each term's (B, T) rewards, with any None imputed and the policy's own log-probability where it counts."""
        rewards = advantages.imputed_rewards(rollout)
        if not rollout.log_prob_terms:
            return rewards
        return advantages.with_log_probs(rewards, rollout, self._fixed_log_probs(self._policy, rollout))

    def _estimate(self, log_probs: Tensor) -> Tensor:
        """(B, T) the advantages: each token's return, with the KL penalty and the entropy bonus, less its baseline."""
        settings, rollout, episodes, seq_len = (
            self._settings,
            self._rollout,
            self._episodes,
            self._rollout.episodes.seq_len,
        )
        returns = advantages.returns_of(self._rewards, rollout.discounts)[:, : episodes.seq_len] / self._scale
        if self._grpo and settings.normalize:
            returns = returns * (self._spreads > 0)[:, None] / (self._spreads[:, None] + _GRPO_EPSILON)
        returns = returns - settings.entropy * log_probs
        if self._reference is not None and not self._grpo:
            returns -= (settings.kl or 0) * advantages.discounted(log_probs - self._reference, 1)
        if greedy := self._greedy:
            greedy_returns = advantages.returns_of(self._rewards_of(greedy), greedy.discounts)
            expected = advantages.held(greedy_returns, greedy.episodes.lengths, seq_len) / self._scale
        else:
            expected = advantages.baselines(settings.baseline, returns, episodes.lengths, self._groups, seq_len)
        return (returns - expected[..., : episodes.seq_len]) * (episodes.written & rollout.scored[:, None])

    def _trained_log_probs(self, rows: Tensor) -> Tensor:
        """An episode with no advantage adds nothing to the gradient, unless by GRPO's KL. It takes no backward pass."""
        if self._advantages is None or (self._grpo and self._reference is not None):
            return self._log_probs(self._policy, rows)
        idle = ~self._advantages[rows].any(1)
        idle[0] &= ~idle.all()  # Every loss needs a backward pass, which other processes wait for.
        if not idle.any():
            return self._log_probs(self._policy, rows)
        log_probs = torch.zeros_like(self._old[rows])
        with torch.no_grad():
            log_probs[idle] = self._log_probs(self._policy, rows[idle])
        return log_probs.index_put((~idle,), self._log_probs(self._policy, rows[~idle]))

    def _log_probs(self, policy: Any, rows: Tensor, other: Rollout | None = None) -> Tensor:
        """A pre-trained model often repeats itself within a group. Equal episodes are computed once."""
        rollout, episodes = (other, other.episodes) if other else (self._rollout, self._episodes)
        draws = self._draws if policy is self._policy and rollout is self._rollout else None
        if draws and not torch.is_grad_enabled():
            return torch.constant_pad_nd(draws.log_probs[rows], (0, episodes.seq_len - self._episodes.seq_len))
        copies: Tensor | slice = slice(None)
        if self._policy.pretrained:
            keys = torch.column_stack([episodes.group_keys(), episodes.ids, episodes.lengths, rollout.actions])
            firsts, copies = distinct_rows(keys[rows])
            rows = rows[firsts]
        if draws:
            return draws[rows].with_gradient(policy, episodes[rows], rollout.latent[rows])[copies]
        allowed = rollout.allowed(rows, self._policy.special)
        return policy.log_probs(
            episodes[rows], rollout.latent[rows], rollout.actions[rows], self._settings.temperature, allowed
        )[copies]

    @torch.no_grad()
    def _fixed_log_probs(self, policy: Any, other: Rollout | None = None) -> Tensor:
        return torch.cat([self._log_probs(policy, rows, other) for rows in self._parts])
