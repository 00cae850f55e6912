"""What all agents can do with a policy: act in an env, write text, and be saved."""

from collections.abc import Sequence
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from textenv.agents.actor import Actor
from textenv.agents.collection import AnyEnv
from textenv.decoding import generate
from textenv.devices import resolve_device
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks import Policy
from textenv.runs import Run, is_run
from textenv.seeding import derive_seed

PathArgument = str | PathLike[str]
Settings = TypeVar("Settings", bound=Any)


class Agent:
    """A policy on a device, with a random stream of its own."""

    env: AnyEnv | None = None

    def __init__(self, policy: Policy, max_length: int, seed: int, device: str | torch.device) -> None:
        self.device = resolve_device(device)
        self.policy, self.max_length, self.seed = policy.to(self.device).eval(), max_length, seed
        self._generator = torch.Generator(self.device).manual_seed(derive_seed(seed, "acting"))
        self.forget()

    def forget(self) -> None:
        """Drop what `predict` remembers of the episodes it is following. It is stale once the weights change."""
        self._actor = Actor(self.policy, self._generator)

    def predict(
        self, observation: np.ndarray, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, None]:
        """The next token for an observation or a batch of them, with SB3's signature. No state need be passed back."""
        observation = np.asarray(observation)
        actions = self._actor.act(np.atleast_2d(observation), 0.0 if deterministic else 1.0).numpy(force=True)
        return actions.reshape(observation.shape[:-1]), None

    def generate(
        self, n: int = 1, *, prompt: str | Sequence[str] = "", temperature: float = 1.0, seed: int | None = None
    ) -> list[str]:
        """`n` texts for each prompt, in order. Each includes its prompt. Temperature 0 is greedy."""
        require(n >= 1, f"Ask for one text or more, not {n}.")
        prompts = [each for each in ([prompt] if isinstance(prompt, str) else prompt) for _ in range(n)]
        generator = self._generator if seed is None else torch.Generator(self.device).manual_seed(seed)
        episodes = self.write(prompts, temperature, generator)
        # A word outside the vocabulary comes back as it was given, not as <unk>.
        rows = zip(prompts, episodes.prompts, episodes.texts, strict=True)
        return [given.strip() + text.removeprefix(read) for given, read, text in rows]

    def write(self, prompts: Sequence[str], temperature: float, generator: torch.Generator) -> Episodes:
        """One episode for each prompt."""
        return generate(self.policy, prompts, self.max_length, temperature=temperature, generator=generator)

    def _create_run(self, path: PathArgument, *, overwrite: bool) -> Run:
        path, name = Path(path).expanduser(), type(self).__name__
        overwrite = overwrite or (is_run(path) and Run(path).record.get("agent") == name)
        run = Run.create(path, self.policy.vocabulary, self.max_length, overwrite=overwrite, agent=name)
        run.save("policy", self.policy)
        return run


def settled(settings: Settings, overrides: dict[str, Any]) -> Settings:
    """A dataclass of settings with some fields replaced."""
    known = [field.name for field in fields(settings)]
    unknown = ", ".join(overrides.keys() - known)
    require(not unknown, f"There is no setting {unknown}. The settings are {', '.join(known)}.")
    return replace(settings, **overrides)
