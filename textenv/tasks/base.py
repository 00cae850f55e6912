"""What an env's episodes are about: the one object that envs, agents and commands ask."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch

from textenv.backend.devices import resolve_device
from textenv.data import GRAMMAR, Corpus, Data
from textenv.data.prompts import is_conversation, to_rows
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks import Goal
from textenv.plugins import Reward, RewardLike, as_reward, parse_reward
from textenv.policies import LstmPolicy, Policy
from textenv.runs.loading import load_vocabulary, run_of
from textenv.tasks.evaluation.base import Evaluation, Report
from textenv.tasks.evaluation.generation import evaluate_generation
from textenv.tokenization.rows import Rows
from textenv.tokenization.vocabulary import Vocabulary, WordVocabulary

MAX_LENGTH = 4096


@dataclass(frozen=True)
class Rewrite:
    """A rewritten text. Only a simplifier fills in the rest.

    Attributes:
        text: The rewrite.
        level: Its level, on the scale of the targets.
        above_target: Whether that is over the target by more than a tenth of the scale, which is half a CEFR level.
        hard_words: Its words that are above the target, if the run has a word list.
    """

    text: str
    level: float | None = None
    above_target: bool = False
    hard_words: Sequence[str] = ()


class Task(ABC):
    """All that an env is, apart from its running episodes. Agents read it as `env.unwrapped.task`.

    A new task is a subclass with `load_data` and `default_reward`. Its constructor's keywords are its env's.

    Args:
        data: The examples. The default is the built-in grammar, or none if there is a `tokenizer`.
        split: The part of `data` that episodes, rewards and agents see. The vocabulary always comes from `train`.
        reward: A plug-in, a function, an expression, or a list of them to add up. The default needs no download.
        tokenizer: A run folder, a Hugging Face tokenizer or a vocabulary. The default is the words of `data`.
        max_length: The most tokens in an episode, prompt and end token included. The default is the run's, or one
            that fits the data.
        device: Where the rewards' models live, and the episodes that they are given.

    Attributes:
        run: The run that `tokenizer` names, if it names one.
        corpus: All splits of the data.
        examples: Those of `split`.
        vocabulary: The actions.
        goal: What a target means, in a task that has targets.
    """

    options: ClassVar[tuple[str, ...]] = ("prompt",)
    """What `reset` can be given. The first holds the text."""
    length_without_data: ClassVar[int] = 32
    goal: Goal | None = None

    def __init__(
        self,
        *,
        data: Data | None = None,
        split: str = "train",
        reward: RewardLike | str | None = None,
        tokenizer: Any = None,
        max_length: int | None = None,
        device: str | torch.device = "cpu",
    ) -> None:
        self.run, self._reward = run_of(tokenizer), reward
        self.device = torch.empty(0, device=resolve_device(device)).device
        has_data = data is not None or tokenizer is None
        self.corpus: Corpus = self.load_data(GRAMMAR if data is None else data) if has_data else Corpus([])
        self.examples: list[Any] = self.corpus.split(split) if has_data else []
        if tokenizer is None:
            self.vocabulary: Vocabulary = WordVocabulary.build(self.sentences(self.corpus.train))
        else:
            self.vocabulary = load_vocabulary(self.run or tokenizer)
        self.max_length = checked_length(self.default_length() if max_length is None else max_length)

    @staticmethod
    @abstractmethod
    def load_data(data: Data) -> Corpus[Any]:
        """The examples that a `data=` argument names."""

    @property
    @abstractmethod
    def default_reward(self) -> RewardLike | str:
        """What the env pays when it is given no reward."""

    def steering_reward(self, policy: Policy) -> RewardLike | str:
        """What the controller steers `policy` by when there is no env and no reward."""
        return self.default_reward

    def reward_context(self) -> dict[str, Any]:
        """The arguments that a plug-in in a reward expression gets, if it has a parameter of that name."""
        return {"run": self.run, "data": self.texts, "goal": self.goal}

    def make_reward(self, reward: RewardLike | str) -> Reward:
        if isinstance(reward, list | tuple):
            return as_reward([self.make_reward(each) for each in reward])
        return parse_reward(reward, **self.reward_context()) if isinstance(reward, str) else as_reward(reward)

    @cached_property
    def reward(self) -> Reward:
        return self.make_reward(self.default_reward if self._reward is None else self._reward)

    def evaluate(self, evaluation: Evaluation) -> Report:
        """Measure trained agents on held-out data."""
        return evaluate_generation(self, evaluation)

    def parts(self, text: str) -> list[str]:
        """The pieces of a user's text that the policy reads one at a time. Each must fit `max_length`."""
        return [text]

    def rewrite(self, agent: Any, texts: list[str], targets: list[Any], temperature: float | None) -> list[Rewrite]:
        """Have `agent` rewrite each text at its target."""
        return list(map(Rewrite, agent.generate(source=texts, target=targets, temperature=temperature)))

    def sentences(self, examples: list[Any]) -> list[str]:
        """All the text in `examples`."""
        return examples

    @property
    def texts(self) -> list[str] | None:
        """What real outputs look like, if there is data."""
        return self.examples or None

    def default_length(self) -> int:
        if self.run:
            return self.run.max_length
        train = self.corpus.train
        return fitting_length(Rows.of(self.vocabulary, train).lengths) if train else self.length_without_data

    def pose(self, examples: Any, target: Any = None, *, fit: bool = False) -> Episodes:
        """An episode that has only begun for each prompt or row, on the CPU.

        With `fit` they are not for the env, so a task may give them whatever `max_length` they need.
        """
        rows = to_rows(examples, "prompt")
        return Episodes.from_prompts(self.vocabulary, [row["prompt"] for row in rows], self.max_length).with_examples(
            rows
        )

    def saved_keywords(self) -> dict[str, Any]:
        """The env's keywords that a run records, to be their defaults when it is the `tokenizer`."""
        return {}

    def all_starts(self) -> Episodes:
        """Every episode that a reset can begin with."""
        return self.pose([""])

    @cached_property
    def prompts(self) -> Episodes:
        """`all_starts`, on the env's device."""
        return self.all_starts().to(self.device)

    def blank(self, count: int) -> Episodes:
        """Episodes with nothing in them, in the shape of this task's."""
        return self.pose([""])[torch.zeros(count, dtype=torch.long)].to(self.device)

    def real(self) -> Episodes:
        """The examples that fit `max_length`, as finished episodes."""
        return Episodes.from_texts(self.vocabulary, self.examples, self.max_length)

    def new_policy(self) -> Policy:
        """A network with random weights that can learn this task."""
        return LstmPolicy(self.vocabulary)

    @property
    def random_start(self) -> bool:
        """Whether a reset must choose among prompts."""
        return len(self.prompts) != 1

    def sample_starts(self, rng: np.random.Generator, size: int | None = None) -> Any:
        """The index of a random one of `prompts`, or `size` of them."""
        require(len(self.prompts), "This env has no sources. Give it data=, or reset it with a source and a target.")
        return rng.integers(len(self.prompts), size=size)

    def starts(self, indices: np.ndarray | list[int]) -> Episodes:
        return self.prompts[torch.as_tensor(indices, device=self.device)]

    def posed(self, options: Mapping[str, Any], count: int) -> Episodes | None:
        """The `count` episodes that a reset's options ask for, if they ask. Each is one value for all, or one each."""
        known = self.options
        unknown = ", ".join(sorted(options.keys() - {*known, "example"}))
        require(not unknown, f"reset() has no option {unknown}. It takes {', '.join(map(repr, known))} or 'example'.")
        require(
            options.get(known[0]) is None or "example" not in options, f"Give a {known[0]} or an example, not both."
        )
        texts = options.get("example", options.get(known[0]))
        if texts is None:
            require(options.get("target") is None, "A target needs a source too.")
            return None
        texts = (
            [texts] * count if isinstance(texts, str | Mapping) or is_conversation(texts) else to_rows(texts, known[0])
        )
        require(len(texts) == count, f"There are {len(texts)} {known[0]}s for {count} envs.")
        return self.pose(texts, options.get("target")).to(self.device)


def checked_length(max_length: int) -> int:
    require(isinstance(max_length, int) and 1 <= max_length <= MAX_LENGTH, f"max_length is from 1 to {MAX_LENGTH}.")
    return max_length


def fitting_length(lengths: Sequence[int] | np.ndarray, slack: float = 1.0) -> int:
    """Room for `slack` times the longest text and an end token, but not for outliers of twice the 99th percentile."""
    longest = min(int(np.max(lengths)), int(2 * np.percentile(lengths, 99, method="lower")))
    return min(int(slack * longest), MAX_LENGTH - 1) + 1
