"""REINFORCE (Williams 1992), with a KL penalty towards the policy that it starts from."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor

from textenv.agents.agent import Agent, initial_policy, with_overrides
from textenv.agents.reinforce.loss import likelihood_loss
from textenv.agents.reinforce.monitoring import ConstantRewardWatch, TrainingLog, Update
from textenv.agents.reinforce.objective import Objective
from textenv.agents.reinforce.scale import ReturnScale
from textenv.agents.reinforce.settings import ReinforceSettings
from textenv.agents.rollouts import Collector, Rollout, update_rewards
from textenv.backend import distributed
from textenv.backend.optimization import adam, optimizer_step
from textenv.backend.precision import Precision
from textenv.backend.seeding import derive_seed, seed_or_random, seeded, seeded_per_process
from textenv.data.files import PathArgument
from textenv.envs.wrappers import AnyEnv
from textenv.errors import InputError, require
from textenv.plugins.functions import TrainerState, trainer_state
from textenv.policies import Policy
from textenv.policies.adapters import has_adapter
from textenv.runs import Run, RunLike
from textenv.runs.loading import run_of


def default_rate(policy: Policy) -> float:
    return 2e-5 if policy.pretrained and not has_adapter(getattr(policy, "model", None)) else 3e-4


def _means(metrics: dict[str, Tensor]) -> dict[str, float]:
    """In one host synchronisation."""
    means = torch.stack([values.detach().float().mean() for values in metrics.values()])
    return dict(zip(metrics, means.tolist(), strict=True))


class Reinforce(Agent):
    """Learns in any textenv env, single or vector, wrapped or not.

    Args:
        env: Where to learn. None gives an agent that can only act.
        policy: A run folder, a Hugging Face model or its name, a policy, or None for a new network. An object is
            trained in place.
        lora: Train a LoRA adapter of this rank on a Hugging Face model. A `PeftModel` needs none.
        settings: How to learn. Any field can also be given as a keyword.
        seed: Makes learning and sampling repeat.
        device: `"auto"` is CUDA when there is one.
        precision: Of the policy's matrix products. The default is `"auto"`, or float32 for a run trained so.

    Attributes:
        num_timesteps: Tokens generated in training so far.
        updates: Batches learned from so far.
    """

    def __init__(
        self,
        env: AnyEnv | None,
        policy: Any = None,
        *,
        lora: int | None = None,
        settings: ReinforceSettings | None = None,
        seed: int | None = None,
        device: str | torch.device = "auto",
        precision: Precision | None = None,
        **overrides: Any,
    ) -> None:
        self._collector = None if env is None else Collector(env)
        task = self._collector.task if self._collector else None
        if settings is None:
            distils = task and task.reward.total_log_prob_weight  # The teacher is then the only anchor.
            baseline = overrides.get("baseline", ReinforceSettings.baseline)
            settings = ReinforceSettings(baseline=baseline, kl=0.0 if distils else None)
        self.env, self.settings = env, with_overrides(settings, overrides)
        seed, pretrained = seed_or_random(seed), policy is not None
        self.run = run = run_of(policy)
        max_length = run.max_length if run and env is None else self.collector.task.max_length
        with seeded(seed, "adapter"):
            network = initial_policy(policy, task, seed, in_place=True, lora=lora)
        super().__init__(network, max_length, seed, device, precision)
        self.policy.freeze_for_rl()
        if self.settings.gradient_checkpointing:
            self.policy.use_checkpointing()
        self._reference = self.policy.frozen_copy() if pretrained and self.settings.kl else None
        # Saved moments go by their place in this list, and some runs have them for an LSTM's bias, which is frozen.
        trained = [weight for name, weight in self.policy.named_parameters() if weight.requires_grad or name == "bias"]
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

    def learn(
        self,
        total_timesteps: int,
        callback: Callable[[Update], bool | None] | None = None,
        *,
        progress_bar: bool = False,
        tensorboard_log: PathArgument | None = None,
    ) -> Self:
        """Train for this many more tokens, or until `callback`, which sees each update, returns False.

        `progress_bar` shows the progress and the main metrics. `tensorboard_log` is a folder for all, with samples.
        """
        end = self.num_timesteps + total_timesteps
        with TrainingLog(total_timesteps, progress_bar, tensorboard_log) as log:
            while (before := self.num_timesteps) < end:
                per_update = before / self.updates if before else self._batch_size * self.max_length
                update = self.update(self.updates + math.ceil((end - before) / per_update))
                log.record(update, update.tokens - before, self.collector.task.reward)
                if callback and callback(update) is False:
                    break
        return self

    def update(self, max_steps: int = 0) -> Update:
        """Sample a batch of episodes, learn from it, and let any learned reward see it.

        `max_steps` is the number of updates that training is expected to end at, for reward functions to know.
        """
        passes = (
            self.updates
            * self._batch_size
            / (self.settings.samples_per_prompt or 1)
            / max(1, len(self.collector.task.prompts))
        )
        state = TrainerState(self.updates, max(max_steps, self.updates + 1), self.num_timesteps, passes)
        with seeded_per_process(self.seed, "update", self.updates), trainer_state(state):
            rollout = self._collect(self.settings.temperature, keep=True)
            objective, mle = self._objective(rollout), dict[str, Tensor]()
            for epoch in range(self.settings.epochs):
                optimizer_step(
                    self._optimizer, self._losses(objective, epoch, len(rollout.episodes), mle), max_norm=1.0
                )
            metrics = _means(objective.metrics() | mle) | update_rewards(self.collector.tasks, rollout.episodes)
        self.updates += 1
        self.num_timesteps += sum(distributed.gathered(int(rollout.episodes.written.sum())))
        self.forget()
        return Update(self.updates, self.num_timesteps, rollout.episodes, metrics)

    def loss(self, rollout: Rollout) -> tuple[Tensor, dict[str, float]]:
        """The loss of an update's first gradient step on `rollout`, and its metrics."""
        objective, mle = self._objective(rollout), dict[str, Tensor]()
        loss = torch.stack(list(self._losses(objective, 0, len(rollout.episodes), mle))).sum()
        return loss, _means(objective.metrics() | mle)

    def _objective(self, rollout: Rollout) -> Objective:
        greedy = self._collect(temperature=0.0) if self.settings.baseline == "greedy" else None
        objective = Objective(self.policy, self._reference, self.settings, self._scale, rollout, greedy)
        self._watch.observe(objective.terms)
        return objective

    def _losses(self, objective: Objective, epoch: int, count: int, metrics: dict[str, Tensor]) -> Iterator[Tensor]:
        """The objective's losses, mixed with the likelihood of `count` real texts, which is put in `metrics`."""
        settings, progress = self.settings, min(1.0, (self.updates + 1) / max(1, self.settings.ramp))
        if self._real is None or not (weight := 1 - progress + progress * settings.mle):
            yield from objective.losses(epoch)
            return
        for part, loss in enumerate(objective.losses(epoch)):
            if not part:
                metrics["mle"] = likelihood_loss(self.policy, self._real, count, per_token=settings.length_normalized)
            yield progress * loss if part else progress * loss + weight * metrics["mle"]

    @property
    def _batch_size(self) -> int:
        return self.settings.batch_size or self.collector.batch_size(64)

    def _collect(self, temperature: float, *, keep: bool = False) -> Rollout:
        size, group = math.ceil(self._batch_size / distributed.size()), self.settings.samples_per_prompt or 1
        seed = derive_seed(self.seed, "prompts", self.updates, *distributed.own())
        return self.collector.collect(self.policy, size, seed, group=group, temperature=temperature, keep=keep)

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
