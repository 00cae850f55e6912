"""What the two envs that rewrite a source share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import torch

from textenv.backend.devices import resolve_device
from textenv.data import GRAMMAR, Corpus, Data, Example
from textenv.errors import require
from textenv.networks import Goal
from textenv.networks.goal import Target
from textenv.plugins import RewardLike, as_reward, parse_reward
from textenv.runs.loading import load_vocabulary, run_of
from textenv.tasks.base import Task, checked_length, fitting_length, listed
from textenv.tasks.pairs import fitting, requests, token_counts
from textenv.tokenization.vocabulary import WordVocabulary

_LENGTH_WITHOUT_DATA = 64
SLACK = 1.25
"""A rewrite may be longer than any of the data's sentences."""


@dataclass(kw_only=True)
class Rewriting:
    """An env's keywords.

    Attributes:
        data: The examples. The default is the built-in grammar, or none if there is a `tokenizer`.
        split: The part of `data` that episodes are drawn from. The vocabulary always comes from `train`.
        reward: A plug-in, a function or an expression. The default needs no training and no download.
        tokenizer: A run folder, a Hugging Face tokenizer or a vocabulary. The default is the words of `data`.
        sources: Sentences to draw from instead of the data's, as a list or a file.
        target: What to ask of `sources`: one target for all, or one each.
        max_length: The most tokens in an output, with its end token. A source has fewer.
        device: Where the episodes and the rewards' models live.
    """

    data: Data | None = None
    split: str = "train"
    reward: RewardLike | str | None = None
    tokenizer: Any = None
    sources: Sequence[str] | str | PathLike[str] | None = None
    target: Target | Sequence[Target] = None
    max_length: int | None = None
    device: str | torch.device = "cpu"

    def __post_init__(self) -> None:
        require(self.target is None or self.sources is not None, "target= goes with sources=.")
        self.run = run_of(self.tokenizer)
        self.saved_goal = self.run.goal() if self.run and self.run.has("goal") else None

    def corpus(self, load: Callable[[Data], Corpus[Example]]) -> Corpus[Example]:
        if self.data is None:
            return load(GRAMMAR) if self.tokenizer is None else Corpus([])
        return load(self.data)

    def task(self, corpus: Corpus[Example], pairs: list[Example], goal: Goal, reward: str, **context: object) -> Task:
        """Episodes are drawn from the `pairs` that fit. `reward` is the default, and plug-ins are offered `context`."""
        if self.tokenizer is None:
            vocabulary: Any = WordVocabulary.build([text for e in corpus.train for text in (e.text, e.source) if text])
        else:
            vocabulary = load_vocabulary(self.run or self.tokenizer)
        length = self.max_length if self.max_length is not None or not self.run else self.run.max_length
        if length is None:
            length = fitting_length(token_counts(vocabulary, corpus.train), SLACK) if pairs else _LENGTH_WITHOUT_DATA
        kept, device = fitting(vocabulary, pairs, checked_length(length)), resolve_device(self.device)
        require(kept or not pairs, f"No example fits in max_length={length} tokens.")
        written, chosen = [pair for pair in kept if pair.text], reward if self.reward is None else self.reward
        texts = [example.text for example in corpus.split(self.split)] if pairs else None
        if isinstance(chosen, str):
            chosen = parse_reward(chosen, run=self.run, data=texts, pairs=written or None, goal=goal, **context)
        if self.sources is None:
            starts = requests(vocabulary, goal, kept, length)
        else:
            sources = listed(self.sources, "sources")
            starts = goal.pose(vocabulary, sources, self.target, length)
            vocabulary.warn_of_unknown(sources)
        return Task(vocabulary, as_reward(chosen), length, starts.to(device), texts, goal, written)
