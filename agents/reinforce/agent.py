"""REINFORCE (Williams 1992), with a KL penalty towards the policy that it starts from."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from textenv.agents.agent import Agent, initial_policy, with_overrides
from textenv.agents.reinforce.advantages import baselines, discounted, held, imputed_rewards, returns_of
from textenv.agents.reinforce.loss import likelihood_loss, policy_gradient_loss
from textenv.agents.reinforce.monitoring import ConstantRewardWatch
from textenv.agents.reinforce.scale import ReturnScale
from textenv.agents.reinforce.settings import ReinforceSettings
from textenv.agents.rollouts import Collector, Rollout, update_rewards
from textenv.backend import distributed
from textenv.backend.optimization import adam, optimizer_step
from textenv.backend.precision import Precision
from textenv.backend.seeding import derive_seed, seed_or_random, seeded_per_process
from textenv.data.files import PathArgument
from textenv.envs.wrappers import AnyEnv
from textenv.episodes import Episodes
from textenv.errors import InputError, require
from textenv.policies import Policy
from textenv.runs import Run, RunLike
from textenv.runs.loading import run_of


@dataclass(frozen=True)
class Update:
    """What one update saw. `figures` are means over its episodes: `reward`, `reward/NAME`, `kl`, `length` and more."""

    number: int
    tokens: int
    episodes: Episodes = field(repr=False)
    figures: dict[str, float]


def default_rate(policy: Policy) -> float:
    return 2e-5 if policy.pretrained else 3e-4


class Reinforce(Agent):
    """Learns in any textenv env, single or vector, wrapped or not.

    Args:
        env: Where to learn. None gives an agent that can only act.
        policy: A run folder, a Hugging Face model or its name, a policy, or None for a new network. An object is
            trained in place.
        settings: How to learn. Any field can also be given as a keyword.
        seed: Makes learning and sampling repeat.
        device: `"auto"` is CUDA when there is one.
        precision: Of the policy's matrix products. The default is `"auto"`, or float32 for a run trained so.

    Attributes:
        num_timesteps: Tokens written in training so far.
        updates: Gradient steps so far.
    """

    def __init__(
        self,
        env: AnyEnv | None,
        policy: Any = None,
        *,
        settings: ReinforceSettings | None = None,
        seed: int | None = None,
        device: str | torch.device = "auto",
        precision: Precision | None = None,
        **overrides: Any,
    ) -> None:
        self.env, self.settings = env, with_overrides(settings or ReinforceSettings(), overrides)
        self._collector = None if env is None else Collector(env)
        seed, pretrained = seed_or_random(seed), policy is not None
        self.run = run = run_of(policy)
        task = self._collector.task if self._collector else None
        max_length = run.max_length if run and env is None else self.collector.task.max_length
        super().__init__(initial_policy(policy, task, seed, in_place=True), max_length, seed, device, precision)
        self.policy.freeze_for_rl()
        self._reference = deepcopy(self.policy).to(self.device) if pretrained and self.settings.kl else None
        trained = [parameter for parameter in self.policy.parameters() if parameter.requires_grad]
        rate = default_rate(self.policy) if self.settings.learning_rate is None else self.settings.learning_rate
        self._optimizer = adam(trained, rate)
        self._scale = ReturnScale()
        self._watch = ConstantRewardWatch()
        self.num_timesteps = self.updates = 0
        self._real = None
        if task and (self.settings.mle or self.settings.ramp):
            self._real = task.real().to(self.device)
            require(len(self._real), "`mle` and `ramp` need real sentences that fit max_length: give the env data=.")

    @property
    def collector(self) -> Collector:
        if self._collector is None:
            raise InputError("This needs an env. Give one to Reinforce(env, ...) or Reinforce.load(path, env).")
        return self._collector

    def scale_learning_rate(self, factor: float) -> None:
        """From now on, take steps of this many times the learning rate in `settings`."""
        for group in self._optimizer.param_groups:
            group["lr"] = factor * self._optimizer.defaults["lr"]

    def learn(self, total_timesteps: int, callback: Callable[[Update], bool | None] | None = None) -> Self:
        """Train for this many more tokens, or until `callback`, which sees each update, returns False."""
        end = self.num_timesteps + total_timesteps
        while self.num_timesteps < end:
            update = self.update()
            if callback and callback(update) is False:
                break
        return self

    def update(self) -> Update:
        """Sample a batch of episodes, take one gradient step, and let any learned reward see them."""
        with seeded_per_process(self.seed, "update", self.updates):
            rollout = self._collect(temperature=1.0)
            loss, metrics = self.loss(rollout)
            optimizer_step(self._optimizer, loss, max_norm=1.0)
            metrics |= update_rewards(self.collector.tasks, rollout.episodes)
        self.updates += 1
        self.num_timesteps += sum(distributed.gathered(int(rollout.episodes.written.sum())))
        self.forget()
        return Update(self.updates, self.num_timesteps, rollout.episodes, metrics)

    def loss(self, rollout: Rollout) -> tuple[Tensor, dict[str, float]]:
        """The policy-gradient loss, mixed with the likelihood of real text; and metrics to log."""
        settings, episodes = self.settings, rollout.episodes.trimmed()
        log_probs = self.policy.log_probs(episodes, rollout.latent, rollout.actions)
        advantages, metrics = self._advantages(rollout, episodes, log_probs.detach())
        loss = policy_gradient_loss(log_probs, advantages, episodes.written.sum(1) if settings.length_normalized else 1)
        progress = min(1.0, (self.updates + 1) / max(1, settings.ramp))
        if self._real is not None and (weight := 1 - progress + progress * settings.mle):
            metrics["mle"] = likelihood_loss(
                self.policy, self._real, len(episodes), per_token=settings.length_normalized
            )
            loss = progress * loss + weight * metrics["mle"]
        means = torch.stack([values.detach().float().mean() for values in metrics.values()])
        return loss, dict(zip(metrics, means.tolist(), strict=True))

    @torch.no_grad()
    def _advantages(self, rollout: Rollout, episodes: Episodes, log_probs: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """(B, T) each token's return, with the KL penalty and the entropy bonus, less its baseline.

        The KL penalty is an undiscounted reward, which gives the gradient of the KL between whole texts. The entropy
        bonus counts for its own token alone, as in A2C: carried back, it would pay for writing on and on.
        """
        settings, rewards, seq_len = self.settings, imputed_rewards(rollout), rollout.episodes.seq_len
        self._watch.observe(terms := {name: each.sum(1) for name, each in rewards.items()})
        total = torch.stack(list(terms.values())).sum(0)
        scale = self._scale.update(distributed.concatenated(total[rollout.scored])) if settings.normalize else 1.0
        metrics = {"reward": total, **{f"reward/{name}": each for name, each in terms.items()}}
        metrics |= {
            "reward_scale": total.new_full((), scale),
            "length": episodes.text_lengths,
            "entropy": -log_probs.sum(1),
        }
        returns = returns_of(rewards, rollout.discounts)[:, : episodes.seq_len] / scale - settings.entropy * log_probs
        if self._reference:
            log_ratio = log_probs - self._reference.log_probs(episodes, rollout.latent, rollout.actions)
            returns -= settings.kl * discounted(log_ratio, 1)
            metrics["kl"] = log_ratio.sum(1)
        if settings.baseline == "greedy":
            greedy = self._collect(temperature=0.0)
            expected = (
                held(returns_of(imputed_rewards(greedy), greedy.discounts), greedy.episodes.lengths, seq_len) / scale
            )
        else:
            expected = baselines(settings.baseline, returns, episodes, seq_len)
        return (returns - expected[..., : episodes.seq_len]) * rollout.scored[:, None], metrics

    def _collect(self, temperature: float) -> Rollout:
        settings, collector = self.settings, self.collector
        size = math.ceil((settings.batch_size or collector.batch_size(64)) / distributed.size())
        seed = derive_seed(self.seed, "prompts", self.updates, *distributed.own())
        return collector.collect(self.policy, size, seed, group=settings.samples_per_prompt, temperature=temperature)

    def state_dict(self) -> dict[str, Any]:
        """All that learning needs in order to go on, beyond the policy's weights."""
        return {
            "settings": asdict(self.settings),
            "seed": self.seed,
            "precision": self.policy.precision,
            "reference": self._reference and self._reference.state_dict(),
            "optimizer": self._optimizer.state_dict()["state"],
            "scale": self._scale.state,
            "progress": (self.updates, self.num_timesteps),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up where `state_dict` left off, under this agent's own settings and seed."""
        if self._reference and state["reference"] is not None:
            self._reference.load_state_dict(state["reference"])
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state["optimizer"]})
        self._scale = ReturnScale(state["scale"])
        self.updates, self.num_timesteps = state["progress"]

    def save(self, path: PathArgument, *, overwrite: bool = False) -> None:
        """Write a run folder. It replaces an agent saved there before, but no other run unless `overwrite`."""
        self._save(path, {"reinforce": self.state_dict()}, overwrite)

    @classmethod
    def load(
        cls, path: RunLike, env: AnyEnv | None = None, *, device: str | torch.device = "auto", **overrides: Any
    ) -> Self:
        """The agent that `save` wrote, or a new one on the policy of any other run.

        If it had no KL penalty and is given one now, that is from the weights as they were saved.
        """
        state = Run(path).state().get("reinforce")
        if state is None:
            return cls(env, path, device=device, **overrides)
        settings = ReinforceSettings(**state["settings"] | ({"kl": 0.0} if state["reference"] is None else {}))
        saved = {"settings": settings, "seed": state["seed"], "precision": state.get("precision", "float32")}
        agent = cls(env, path, device=device, **saved | overrides)
        agent.load_state_dict(state)
        return agent
