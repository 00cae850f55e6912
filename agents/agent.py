"""What all agents can do with a policy: act in an env, write text, and be saved."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from textenv.agents.actor import Actor
from textenv.backend.devices import resolve_device
from textenv.backend.distributed import main_process_only
from textenv.backend.precision import Precision, resolve_precision
from textenv.backend.seeding import derive_seed, seeded
from textenv.data.files import PathArgument
from textenv.envs.core import observation_row
from textenv.envs.wrappers import AnyEnv, tasks_of
from textenv.episodes import Episodes
from textenv.errors import InputError, require
from textenv.networks.goal import Target
from textenv.policies import Policy
from textenv.policies.decoding import complete
from textenv.runs import Run, is_run
from textenv.runs.loading import load_policy
from textenv.runs.run import check_vacant, replacing_run
from textenv.tasks.base import Task

Settings = TypeVar("Settings", bound=Any)


class Agent:
    """A policy on a device, with a random stream of its own."""

    env: AnyEnv | None = None
    run: Run | None = None
    rewriting_temperature = 0.0

    def __init__(
        self, policy: Policy, max_length: int, seed: int, device: str | torch.device, precision: Precision | None = None
    ) -> None:
        self.device = resolve_device(device)
        self.policy, self.max_length, self.seed = policy.to(self.device).eval(), max_length, seed
        policy.precision = resolve_precision(precision or policy.precision, policy)
        if self.env is not None:
            check_fit(policy, tasks_of(self.env)[0])
        self._generator = torch.Generator(self.device).manual_seed(derive_seed(seed, "acting"))
        self.forget()

    def forget(self) -> None:
        """Drop what `predict` remembers of the episodes it is following. It is stale once the weights change."""
        self._actor = Actor(self.policy, self._generator)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, None]:
        """The next token for an observation or a batch of them, with SB3's signature. No state need be passed back."""
        observation = observation if isinstance(observation, Mapping | Tensor) else np.asarray(observation)
        shape = np.shape(observation["output"] if isinstance(observation, Mapping) else observation)[:-1]
        batch = observation if shape else observation_row(observation, None)
        return self._actor.act(batch, 0.0 if deterministic else 1.0).numpy(force=True).reshape(shape), None

    def generate(
        self,
        n: int = 1,
        *,
        prompt: str | Sequence[str] = "",
        source: str | Sequence[str] | None = None,
        target: Target | Sequence[Target] = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> list[str]:
        """`n` texts for each prompt or source, in order. Each includes its prompt.

        Args:
            n: How many for each.
            prompt: How texts begin.
            source: What a policy that rewrites is to rewrite.
            target: A level or a style, for all sources or for each. The default level is a step below the source's.
            temperature: 0 is greedy. The default is 1, or the best guess for a single rewrite.
            seed: The same seed gives the same texts.
        """
        require(not isinstance(n, str | list), "The first argument is a number of texts. Use prompt= or source=.")
        require(n >= 1, f"Ask for one text or more, not {n}.")
        given, goal = prompt if source is None else source, self.policy.goal
        texts = [given] if isinstance(given, str) else list(given)
        require(texts, "Ask for one text or more.")
        require(n * len(texts) <= 1_000_000, f"Ask for at most 1,000,000 texts in a call, not {n * len(texts):,}.")
        if goal:
            require(source is not None and not prompt, "This policy rewrites. Give it a source, and no prompt.")
            start = goal.pose(self.policy.vocabulary, texts, target, self.max_length)
        else:
            require(source is None and target is None, "This policy writes from nothing. It takes no source or target.")
            start = Episodes.from_prompts(self.policy.vocabulary, texts, self.max_length)
        start.vocabulary.warn_of_unknown(texts)
        if temperature is None:
            temperature = self.rewriting_temperature if goal and n == 1 else 1.0
        generator = self._generator if seed is None else torch.Generator(self.device).manual_seed(seed)
        episodes = self.write(start[torch.arange(len(start)).repeat_interleave(n)], temperature, generator)
        if goal:
            if cut := int((episodes.text_lengths == episodes.seq_len).sum()):
                warnings.warn(f"{cut} rewrite(s) ran to max_length={episodes.seq_len}, and stop there.", stacklevel=2)
            return [text.strip() for text in episodes.texts]
        # A word outside the vocabulary comes back as it was given, not as <unk>.
        rows = zip((text for text in texts for _ in range(n)), episodes.prompts, episodes.texts, strict=True)
        return [text if given == read else given.strip() + text.removeprefix(read) for given, read, text in rows]

    def write(self, start: Episodes, temperature: float, generator: torch.Generator | None = None) -> Episodes:
        """Finish these episodes."""
        return complete(self.policy, start, temperature, generator or self._generator)

    @main_process_only
    def _save(self, path: PathArgument, state: dict[str, Any], overwrite: bool, **networks: nn.Module) -> None:
        """The new files are all written before any old one goes."""
        path, name = Path(path).expanduser(), type(self).__name__
        check_vacant(path, overwrite=overwrite or (is_run(path) and Run(path).record.get("agent") == name))
        if self.run and self.run.has("classifier"):  # The env's default reward needs it.
            networks["classifier"] = self.run.classifier()
        with replacing_run(path) as staging:
            run = Run.create(staging, self.policy.vocabulary, self.max_length, overwrite=False, agent=name)
            for weights, network in {"policy": self.policy, **networks}.items():
                run.save(weights, network)
            run.save_state(state)


def check_fit(policy: Policy, task: Task) -> None:
    same = task.vocabulary == policy.vocabulary
    require(
        same, "The policy and the env have different vocabularies. Give the env tokenizer=RUN, or the model's name."
    )
    policy.check_episodes(task.blank(1))
    if task.goal and policy.goal:
        asked, known = task.goal.describe(), policy.goal.describe()
        require(asked == known, f"The env asks for {asked}, and the policy knows {known}.")


def initial_policy(source: Any, task: Task | None, seed: int, *, in_place: bool = False) -> Policy:
    """What `policy=` names or, for None, a new LSTM, or a new Transformer if the task has sources."""
    if source is not None:
        return load_policy(source, *(task.goal, task.vocabulary) if task else (), in_place=in_place)
    if task is None:
        raise InputError("An agent needs an env or a policy.")
    with seeded(seed, "weights"):
        return task.new_policy()


def with_overrides(settings: Settings, overrides: dict[str, Any]) -> Settings:
    """A dataclass of settings with some fields replaced."""
    known = [field.name for field in fields(settings)]
    unknown = ", ".join(overrides.keys() - known)
    require(not unknown, f"There is no setting {unknown}. The settings are {', '.join(known)}.")
    return replace(settings, **overrides)
