"""What all agents can do with a policy: act in an env, generate text, and be saved."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from textenv.agents.actor import Actor, PlanningActor
from textenv.backend.devices import resolve_device
from textenv.backend.distributed import main_process_only
from textenv.backend.precision import Precision
from textenv.backend.seeding import derive_seed, seeded
from textenv.data.files import PathArgument
from textenv.data.prompts import is_conversation, to_rows
from textenv.envs.core import observation_row
from textenv.envs.wrappers import AnyEnv, tasks_of
from textenv.episodes import Episodes
from textenv.errors import InputError, require
from textenv.networks.goal import Target, target_for_each
from textenv.plugins import DenseReward, Reward, parse_reward
from textenv.plugins.guidance import Guidance
from textenv.plugins.stepping import DenseStates
from textenv.policies import Policy
from textenv.policies.decoding import complete
from textenv.policies.export import export
from textenv.runs import Run, is_run
from textenv.runs.loading import load_policy
from textenv.runs.run import check_vacant, replacing_run
from textenv.tasks import Task, task_for
from textenv.tasks.base import Rewrite
from textenv.tokenization.vocabulary import Vocabulary

Settings = TypeVar("Settings", bound=Any)


class Agent:
    """A policy on a device, with a random stream of its own.

    Attributes:
        guidance: A weighted sum of dense plug-ins, whose next-token values `generate` adds to the policy's logits.
    """

    env: AnyEnv | None = None
    run: Run | None = None
    guidance: Reward | None = None
    rewriting_temperature = 0.0

    def __init__(
        self, policy: Policy, max_length: int, seed: int, device: str | torch.device, precision: Precision | None = None
    ) -> None:
        self.device = resolve_device(device)
        self.policy, self.max_length, self.seed = policy.to(self.device).eval(), max_length, seed
        policy.use_precision(precision or policy.precision)
        if self.env is not None:
            check_fit(policy, tasks_of(self.env)[0])
        self._generator = torch.Generator(self.device).manual_seed(derive_seed(seed, "acting"))
        own = parse_reward(goal.constraint).constraints if (goal := policy.goal) and goal.constraint else []
        self.constraints = own + ([] if self.env is None else self.task.reward.constraints)

    @staticmethod
    def of_run(run: Run, weights: str = "policy", seed: int = 0, device: str | torch.device = "auto") -> "Agent":
        """An agent that generates with these of the run's weights, under its limits."""
        agent = Agent(run.policy(weights), run.max_length, seed, device)
        agent.run = run
        return agent

    @cached_property
    def task(self) -> Task:
        """The env's or, with no env, that of the run or the policy."""
        if self.env is not None:
            return tasks_of(self.env)[0]
        keywords = {} if self.policy.goal else {"encoder_decoder": self.policy.reads_sources}
        return task_for(
            self.policy.goal, tokenizer=self.run or self.policy.vocabulary, max_length=self.max_length, **keywords
        )

    @property
    def constraints(self) -> list[DenseReward]:
        """The plug-ins whose forbidden tokens it never generates. The default is the env's and the run's."""
        return self._constraints

    @constraints.setter
    def constraints(self, plugins: Sequence[DenseReward]) -> None:
        self._constraints = list(plugins)
        self.forget()

    def forget(self) -> None:
        """Drop what `predict` remembers of the episodes it is following. It is stale once the weights change."""
        self._actor: Actor | PlanningActor = Actor(self.policy, self._generator, self.constraints)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        *,
        env: AnyEnv | None = None,
    ) -> tuple[np.ndarray, None]:
        """The next token for an observation or a batch of them, with SB3's signature. No state need be passed back.

        Observations do not show an example's columns or `max_new_tokens`. Those are read from `env`, which is the env
        that is being stepped. The default is the agent's own.
        """
        observation = observation if isinstance(observation, Mapping | Tensor) else np.asarray(observation)
        shape = np.shape(observation["output"] if isinstance(observation, Mapping) else observation)[:-1]
        batch = observation if shape else observation_row(observation, None)
        actions = self._actor.act(batch, 0.0 if deterministic else 1.0, self.env if env is None else env)
        return actions.numpy(force=True).reshape(shape), None

    def generate(
        self,
        n: int = 1,
        *,
        prompt: Any = "",
        source: Any = None,
        target: Target | Sequence[Target] = None,
        temperature: float | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> list[str]:
        """`n` texts for each prompt or source, in order. A causal model's string prompt begins its texts.

        Args:
            n: How many for each.
            prompt: A string, a list of messages or a row with a `prompt`; or a list or a table of those.
            source: What a policy that rewrites is to rewrite: a sentence or a row with a `source`, or a list of those.
            target: A level or a style, for all sources or for each. The default level is a step below the source's.
            temperature: 0 is greedy. The default is 1, or the best guess for a single rewrite.
            top_p: Sample only from the likeliest tokens, whose probabilities add up to this.
            seed: The same seed gives the same texts.
        """
        require(not isinstance(n, str | list), "The first argument is a number of texts. Use prompt= or source=.")
        require(n >= 1, f"Ask for one text or more, not {n}.")
        task, goal = self.task, self.policy.goal
        if goal:
            require(source is not None and prompt == "", "This policy rewrites. Give it a source, and no prompt.")
        else:
            require(source is None and target is None, "This policy takes a prompt, and no source or target.")
        rows = to_rows(source if goal else prompt, key := task.options[0])
        require(rows, "Ask for one text or more.")
        require(n * len(rows) <= 1_000_000, f"Ask for at most 1,000,000 texts in a call, not {n * len(rows):,}.")
        start = task.pose(rows, target, fit=True)
        start.vocabulary.warn_of_unknown(row[key] for row in rows if isinstance(row[key], str))
        if temperature is None:
            temperature = self.rewriting_temperature if goal and n == 1 else 1.0
        generator = self._generator if seed is None else torch.Generator(self.device).manual_seed(seed)
        episodes = self.write(start[torch.arange(len(start)).repeat_interleave(n)], temperature, generator, top_p)
        if goal and (cut := int(episodes.capped.sum())):
            warnings.warn(f"{cut} rewrite(s) ran to max_length={episodes.seq_len}, and stop there.", stacklevel=2)
        return _as_outputs(start, episodes, n)

    def rewrite(
        self, texts: str | Sequence[str], target: Target | Sequence[Target] = None, *, temperature: float | None = None
    ) -> list[Rewrite]:
        """Rewrite texts as `textenv sample` does. A simplifier takes paragraphs, and reports the level that it reached.

        `target` is one for all texts, or one for each. The default `temperature` gives the best guess.
        """
        texts = [texts] if isinstance(texts, str) else list(texts)
        return self.task.rewrite(self, texts, target_for_each(target, len(texts)), temperature)

    def write(
        self, start: Episodes, temperature: float, generator: torch.Generator | None = None, top_p: float = 1.0
    ) -> Episodes:
        """Finish these episodes."""
        constrain: Any = partial(DenseStates.read, self.constraints) if self.constraints else None
        if self.guidance is not None:
            constrain = partial(Guidance.read, self.constraints, self.guidance)
        return complete(self.policy, start, temperature, generator or self._generator, top_p, constrain)

    @main_process_only
    def export(self, path: PathArgument, *, overwrite: bool = False) -> None:
        """Write a folder that `from_pretrained` opens, with any adapter merged in. It generates as this agent does."""
        path = Path(path).expanduser()
        require(not path.is_file() and not is_run(path), f"{path} is a file or a run. Export to a folder of its own.")
        vacant = overwrite or not any(path.glob("*"))
        require(vacant, f"{path} is not empty. Choose another folder, or give overwrite=True.")
        export(self.policy, self._vocabulary, path, self.task.saved_keywords().get("max_new_tokens"), self.max_length)

    @property
    def _vocabulary(self) -> Vocabulary:
        """The policy's, but with the chat template and other settings of the env's, which it was trained under."""
        own, envs = self.policy.vocabulary, self.task.vocabulary
        return envs if type(envs) is type(own) else own

    @main_process_only
    def _save(self, path: PathArgument, state: dict[str, Any], overwrite: bool, **networks: nn.Module) -> None:
        """The new files are all written before any old one goes."""
        path, name = Path(path).expanduser(), type(self).__name__
        check_vacant(path, overwrite=overwrite or (is_run(path) and Run(path).record.get("agent") == name))
        if self.run and self.run.has("classifier"):  # The env's default reward needs it.
            networks["classifier"] = self.run.classifier()
        if self.run and self.run.has("guider"):
            networks["guider"] = self.run.guider()
        with replacing_run(path) as staging:
            run = Run.create(
                staging,
                self._vocabulary,
                self.max_length,
                overwrite=False,
                agent=name,
                env=self.task.saved_keywords(),
            )
            for weights, network in {"policy": self.policy, **networks}.items():
                run.save(weights, network)
            run.save_state(state)


def _as_outputs(start: Episodes, episodes: Episodes, n: int) -> list[str]:
    """The texts of `episodes`, which has `n` rows for each of `start`. A prompt comes back as given, never as <unk>."""
    if episodes.sources is not None:
        return [text.strip() for text in episodes.texts]
    if not start.lengths.any():
        return episodes.texts
    prompts = [pair for pair in zip(start.prompts, start.texts, strict=True) for _ in range(n)]
    return [
        reply if is_conversation(given) else text if given == read else given.strip() + text.removeprefix(read)
        for (given, read), text, reply in zip(prompts, episodes.texts, episodes.completions, strict=True)
    ]


def check_fit(policy: Policy, task: Task) -> None:
    same = task.vocabulary == policy.vocabulary
    require(
        same, "The policy and the env have different vocabularies. Give the env tokenizer=RUN, or the model's name."
    )
    policy.check_episodes(task.blank(1))
    if task.goal and policy.goal:
        asked, known = task.goal.describe(), policy.goal.describe()
        require(asked == known, f"The env asks for {asked}, and the policy knows {known}.")


def initial_policy(source: Any, task: Task | None, seed: int, **options: Any) -> Policy:
    """What `policy=` names, with `load_policy`'s options, or for None a new network."""
    if source is not None:
        return load_policy(source, *(task.goal, task.vocabulary) if task else (), **options)
    if task is None:
        raise InputError("An agent needs an env or a policy.")
    require(options.get("lora") is None, "lora= needs a Hugging Face model as policy=.")
    with seeded(seed, "weights"):
        return task.new_policy()


def with_overrides(settings: Settings, overrides: dict[str, Any]) -> Settings:
    """A dataclass of settings with some fields replaced."""
    known = [field.name for field in fields(settings)]
    unknown = ", ".join(overrides.keys() - known)
    require(not unknown, f"There is no setting {unknown}. The settings are {', '.join(known)}.")
    return replace(settings, **overrides)
