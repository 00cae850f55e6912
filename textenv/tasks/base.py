"""What an env's episodes are about."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import torch

from textenv.data import Example, read_lines
from textenv.data.files import PathArgument
from textenv.data.tables import File
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks import Goal
from textenv.plugins import Reward
from textenv.tasks.pairs import demonstrations
from textenv.tokenization.vocabulary import Vocabulary

MAX_LENGTH = 4096


@dataclass(frozen=True)
class Task:
    """All that an env is, apart from its running episodes. Our agents read it as `env.unwrapped.task`.

    Attributes:
        vocabulary: The actions.
        reward: What pays for them.
        max_length: The most tokens in an episode, counting its prompt and its end token.
        prompts: The beginnings that episodes are drawn from, on the env's device, with any sources and targets.
        texts: The real sentences of the env's split, if it has data.
        goal: What a target means, in an env that has them.
        pairs: The rewrites in the env's split, if it has any.
    """

    vocabulary: Vocabulary
    reward: Reward
    max_length: int
    prompts: Episodes
    texts: list[str] | None
    goal: Goal | None = None
    pairs: Sequence[Example] = ()

    @cached_property
    def device(self) -> torch.device:
        return self.prompts.device

    @property
    def draws(self) -> bool:
        """Whether a reset must choose its beginning."""
        return len(self.prompts) != 1

    def starts(self, choices: np.ndarray | list[int]) -> Episodes:
        """Fresh episodes from the prompts with these numbers."""
        return self.prompts[torch.as_tensor(choices, device=self.device)]

    def draw(self, rng: np.random.Generator, size: int | None = None) -> Any:
        """The number of a prompt, or `size` of them."""
        require(len(self.prompts), "This env has no sources. Give it data=, or reset it with a source and a target.")
        return rng.integers(len(self.prompts), size=size)

    def blank(self, count: int) -> Episodes:
        """Episodes with nothing in them, in the shape of this task's."""
        episodes = Episodes.from_prompts(self.vocabulary, [""] * count, self.max_length)
        if self.goal:
            episodes = replace(
                episodes, sources=episodes.ids.clone(), targets=torch.full((count,), float(self.goal.low))
            )
        return episodes.to(self.device)

    def posed(self, options: Mapping[str, Any], count: int) -> Episodes | None:
        """The `count` episodes that a reset's options ask for, if they ask. Each is one value for all, or one each."""
        known = ("source", "target") if self.goal else ("prompt",)
        unknown = ", ".join(sorted(options.keys() - set(known)))
        require(not unknown, f"reset() has no option {unknown}. It takes {' and '.join(map(repr, known))}.")
        texts = options.get(known[0])
        if texts is None:
            require(options.get("target") is None, "A target needs a source too.")
            return None
        texts = list(texts) if isinstance(texts, list | tuple | np.ndarray) else [texts] * count
        require(len(texts) == count, f"There are {len(texts)} {known[0]}s for {count} envs.")
        if self.goal:
            return self.goal.pose(self.vocabulary, texts, options.get("target"), self.max_length).to(self.device)
        return Episodes.from_prompts(self.vocabulary, texts, self.max_length).to(self.device)

    def real(self) -> Episodes:
        """The data's own episodes, of those that fit."""
        if self.goal and self.pairs:
            return demonstrations(self.vocabulary, self.goal, self.pairs, self.max_length)
        return Episodes.from_texts(self.vocabulary, (not self.goal and self.texts) or [], self.max_length)


def listed(texts: Sequence[str] | PathArgument, keyword: str) -> Sequence[str]:
    """The texts of a keyword that takes a list or a file."""
    if not isinstance(texts, str | PathLike):
        return texts
    found = os.path.exists(File.of(texts).path)  # noqa: PTH110 (pathlib raises on a long sentence)
    require(found, f"{keyword}= is a list or a file, and there is no file {str(texts)[:80]!r}.")
    return read_lines(texts)


def checked_length(max_length: int) -> int:
    require(isinstance(max_length, int) and 1 <= max_length <= MAX_LENGTH, f"max_length is from 1 to {MAX_LENGTH}.")
    return max_length


def fitting_length(lengths: Sequence[int] | np.ndarray, slack: float = 1.0) -> int:
    """Room for `slack` times the longest text and an end token, but not for outliers of twice the 99th percentile."""
    longest = min(int(np.max(lengths)), int(2 * np.percentile(lengths, 99, method="lower")))
    return min(int(slack * longest), MAX_LENGTH - 1) + 1
