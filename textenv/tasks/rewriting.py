"""What the tasks that rewrite a source at a target share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import torch

from textenv.data import GRAMMAR, Example
from textenv.data.prompts import load_rows, to_rows
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks.goal import Goal, Target
from textenv.policies import Policy, Seq2SeqPolicy
from textenv.tasks.base import Task, fitting_length
from textenv.tasks.pairs import demonstrations, fitting, requests, token_counts

SLACK = 1.25
"""A rewrite may be longer than any of the data's sentences."""


class RewritingTask(Task):
    """It takes the keywords of `Task`, where a source has fewer than `max_length` tokens, and these.

    Args:
        sources: What to draw from instead of the data: sentences, or rows with a `source`, perhaps a `target`, and any
            other columns, as a list or a file.
        target: What to ask of `sources`: one target for all, or one each.
        goal: What a target means. The default is the `tokenizer` run's, or else one that suits the data.
    """

    options = ("source", "target")
    length_without_data = 64
    goal_type: ClassVar[type[Goal]]
    goal: Goal

    def __init__(
        self,
        *,
        sources: Any = None,
        target: Target | Sequence[Target] = None,
        goal: Goal | None = None,
        **keywords: Any,
    ) -> None:
        require(target is None or sources is not None, "target= goes with sources=.")
        super().__init__(**keywords)
        self._sources, self._target = None if sources is None else load_rows(sources, "source"), target
        goal = goal or (self.run.goal() if self.run and self.run.has("goal") else None)
        self.goal = goal if isinstance(goal, self.goal_type) else self.default_goal()

    @abstractmethod
    def default_goal(self) -> Goal:
        """The targets that the data has."""

    @abstractmethod
    def with_targets(self, examples: list[Example]) -> list[Example]:
        """The examples as requests: each with a source, a level or style to ask for, and any reference as its text."""

    @cached_property
    def pairs(self) -> list[Example]:
        """The requests in the split that fit `max_length`."""
        kept = fitting(self.vocabulary, self.with_targets(self.examples), self.max_length)
        require(kept or not self.examples, f"No example fits in max_length={self.max_length} tokens.")
        return kept

    @property
    def offline(self) -> bool:
        """Whether defaults must do without downloads, as they do on the built-in grammar."""
        return GRAMMAR in (self.corpus.source, self.run and self.run.source)

    def reward_context(self) -> dict[str, Any]:
        """`pairs` has the validation split's too, so that a reward that needs references can score its sources."""
        examples = self.examples + (self.corpus.validation if self.examples is self.corpus.train else [])
        return super().reward_context() | {"pairs": [example for example in examples if example.source] or None}

    def sentences(self, examples: list[Example]) -> list[str]:
        return [text for example in examples for text in (example.text, example.source) if text]

    @property
    def texts(self) -> list[str] | None:
        return [example.text for example in self.examples] or None

    def default_length(self) -> int:
        if self.run:
            return self.run.max_length
        train = self.corpus.train
        return fitting_length(token_counts(self.vocabulary, train), SLACK) if train else self.length_without_data

    def pose(self, examples: Any, target: Any = None, *, fit: bool = False) -> Episodes:
        rows = to_rows(examples, "source")
        asked = [None if row.get("target") == "" else row.get("target") for row in rows] if target is None else target
        return self.goal.pose(self.vocabulary, [row["source"] for row in rows], asked, self.max_length).with_examples(
            rows
        )

    def all_starts(self) -> Episodes:
        if self._sources is None:
            return requests(self.vocabulary, self.goal, self.pairs, self.max_length)
        self.vocabulary.warn_of_unknown(row["source"] for row in self._sources)
        return self.pose(self._sources, self._target)

    def blank(self, count: int) -> Episodes:
        empty = (
            Episodes.from_prompts(self.vocabulary, [""] * count, self.max_length)
            .with_examples([{}] * count)
            .to(self.device)
        )
        return replace(empty, sources=empty.ids.clone()).with_targets(torch.full((count,), float(self.goal.low)))

    def real(self) -> Episodes:
        return demonstrations(self.vocabulary, self.goal, [pair for pair in self.pairs if pair.text], self.max_length)

    def new_policy(self) -> Policy:
        return Seq2SeqPolicy.from_scratch(self.vocabulary, self.goal, self.max_length, width=128)
