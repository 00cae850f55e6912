"""The skeleton of every recipe that trains a policy: check the reward, open the run, pre-train, then REINFORCE."""

import math
from collections.abc import Callable, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from typing import Any, cast

from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from textenv.agents.agent import Agent
from textenv.agents.recipes.base import RecipeSettings, Training
from textenv.agents.recipes.phases import BestWeights, Phases, Stateful
from textenv.agents.reinforce import Reinforce, ReinforceSettings
from textenv.backend import distributed
from textenv.backend.seeding import derive_seed, seeded
from textenv.data import Corpus
from textenv.envs.vector import TextVectorEnv
from textenv.episodes import Episodes
from textenv.metrics.intervals import Metrics
from textenv.plugins import Reward
from textenv.policies import Policy
from textenv.policies.decoding import complete
from textenv.runs import Run
from textenv.tasks import Task
from textenv.tasks.finetuning import own_log_prob_term


@dataclass(frozen=True, kw_only=True)
class PolicySettings(RecipeSettings):
    """The settings that every recipe with an RL phase has."""

    reward: str | None = None
    """A reward expression."""
    rl_steps: int = 300
    """REINFORCE updates. With 0, the result is the policy from before RL."""
    rl: ReinforceSettings = field(default_factory=ReinforceSettings)


class Recipe:
    """Takes a policy through the phases of a run. Call `set_task`, `dry_run` and `open`, then the phases in order."""

    def __init__(
        self, training: Training, settings: PolicySettings, corpus: Corpus, policy: Policy, max_length: int
    ) -> None:
        self.training, self.settings, self.corpus, self.max_length = training, settings, corpus, max_length
        self.policy, self.vocabulary = policy.to(training.device).eval(), policy.vocabulary

    def set_task(self, task: type[Task], **keywords: Any) -> None:
        """Choose the task to train on, and its env's keywords, such as `data` and `reward`."""
        self._task = task
        self._keywords: dict[str, Any] = keywords | {"device": self.training.device}

    def dry_run(self, real: Episodes, untrained: Callable[[], Mapping[str, nn.Module]] = dict, **keywords: Any) -> None:
        """Score two of `real`, so that a mistake in the reward shows now and not after pre-training.

        `untrained` builds stand-ins for the networks that earlier phases will save. `keywords` override the task's.
        """
        self.training.announce("Trying the reward")
        policy, real = self.policy, real[:2].trimmed().to(self.policy.device)
        with TemporaryDirectory() as folder, seeded(0), distributed.alone():
            run = Run.create(folder, self.vocabulary, self.max_length, overwrite=False)
            if hasattr(policy, "guider"):
                policy = deepcopy(policy).to(policy.device)  # `to` puts an LSTM's weights back in cuDNN's one buffer.
                policy.calibrate(real, real)
                run.save("policy", policy)
            for name, network in untrained().items():
                run.save(name, network)
            self._task(tokenizer=run, **self._keywords | keywords).reward.score(real)

    def open(self, shown: Episodes | None = None, **record: Any) -> None:
        """Create or resume `run`. Progress reports show greedy completions of `shown`, or else samples.

        `record` is added to the run's.
        """
        training, policy = self.training, self.policy
        self.run = training.open(self.settings, self.corpus, policy, self.vocabulary, self.max_length)
        if record:
            self.run.amend(**record)
        if policy.goal and not all(distributed.gathered(self.run.has("goal"))):
            self.run.save("goal", policy.goal)
        agent = Agent(policy, self.max_length, self.settings.seed, training.device, training.precision)
        sample = agent.generate if shown is None else lambda count: self.greedy(shown[:count]).texts
        self.phases = Phases(self.run, training.report, training.notify, sample, training.announce)

    def greedy(self, prompts: Episodes) -> Episodes:
        """Complete `prompts` by greedy decoding."""
        return complete(self.policy, prompts, temperature=0)

    def before_rl(self, train: Callable[[], None], phase: str = "mle") -> None:
        """Call `train` and save the policy, or load the saved policy if the run has finished this phase."""

        def train_and_save() -> None:
            train()
            self.run.save("policy", self.policy)
            self.run.save("pretrained", self.policy)

        if not self.phases.once(phase, train_and_save):
            self.policy.load_state_dict(self.run.policy("pretrained").state_dict())

    def make_agent(self) -> tuple[Reinforce, Reward]:
        """Build the task's env, and return a REINFORCE agent on it and the env's reward."""
        self.training.announce("Preparing the reward and the env")
        envs = TextVectorEnv(task=self._task, tokenizer=self.run, **self._keywords)
        seed = derive_seed(self.settings.seed, "rl")
        return Reinforce(
            envs, self.policy, settings=self.settings.rl, seed=seed, device=self.training.device
        ), envs.task.reward

    def reinforce(self, validation: Episodes, decay_after: float = math.inf, *, averaged: bool = False) -> None:
        """Train with REINFORCE, and keep the weights whose greedy completions of `validation` earn the most reward.

        After `decay_after` updates the learning rate is a quarter, which damps the swings of small batches. If
        `averaged`, the weights that are validated and kept are a running average.
        """
        agent, reward = self.make_agent()
        parts: dict[str, Stateful] = {"policy": self.policy, "agent": agent}
        average = running_average(self.policy) if averaged else None
        judged = copy(agent)
        if average:
            parts["average"], judged.policy = average, cast(Policy, average.module)

        def update(step: int) -> Metrics:
            agent.scale_learning_rate(1 if step < decay_after else 0.25)
            metrics = agent.update(self.settings.rl_steps).figures
            if average:
                average.update_parameters(self.policy)
            return metrics

        def validate() -> Metrics:
            episodes = judged.write(validation, 0.0)
            scores = reward.score(episodes)
            totals = scores.total + own_log_prob_term(judged.policy, reward, episodes)
            terms = {f"validation_reward/{name}": total.mean().item() for name, total in scores.terms.items()}
            return {"validation_reward": (totals.sum() / scores.scored.sum().clamp(min=1)).item(), **terms}

        best = BestWeights(judged.policy, "validation_reward", validate, highest=True)
        steps, spacing = self.settings.rl_steps, 0.25 if self.policy.pretrained else 1
        self.phases.run("rl", steps, update, parts, best=best, from_start=True, spacing=spacing)
        self.policy.load_state_dict(best.weights)


def running_average(policy: Policy) -> AveragedModel:
    """A mean of the weights over roughly the last third of the updates. It evens out the noise of small batches."""

    def average(mean: Tensor, weights: Tensor, count: Tensor | int) -> Tensor:
        return mean.lerp(weights, 4 / (count + 4))

    return AveragedModel(policy, policy.device, avg_fn=average)
