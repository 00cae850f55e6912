"""Simplifying paragraphs, a sentence at a time."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from textenv.data.sentences import split_sentences
from textenv.plugins import Reward
from textenv.tasks.levels import Levels

WORD_WEIGHT, COPY_WEIGHT = 4.0, 1.5


class ParagraphSimplifier:
    """Rewrites the sentences that are above their paragraph's target, and leaves the others as they are.

    Args:
        goal: The estimator, the word list and the calibration.
        make_reward: Builds a reward from an expression, with that word list.
    """

    def __init__(self, goal: Levels, make_reward: Callable[[str], Reward]) -> None:
        self._goal, self._make_reward = goal, cache(make_reward)

    def __call__(
        self, agent: Any, paragraphs: Sequence[str], targets: Sequence[float | None], temperature: float | None
    ) -> list[str]:
        """A rewrite of each paragraph, with the white space that it had between its sentences."""
        outputs: dict[int, str] = {}
        for target in dict.fromkeys(targets):
            rows = [row for row, each in enumerate(targets) if each == target]
            outputs |= zip(rows, self._at(target, agent, [paragraphs[row] for row in rows], temperature), strict=True)
        return [outputs[row] for row in range(len(paragraphs))]

    def _at(self, target: float | None, agent: Any, paragraphs: list[str], temperature: float | None) -> list[str]:
        """With no `target`, every sentence goes the default step below its own level."""
        split = list(map(split_sentences, paragraphs))
        sentences = [sentence.strip() for each in split for sentence in each]
        hard = self._too_hard(sentences, target)
        rewrites = iter(self._rewrites(agent, list(compress(sentences, hard)), target, temperature))
        new = ((next(rewrites) or old) if due else old for old, due in zip(sentences, hard, strict=True))
        return ["".join(old.replace(old.strip(), next(new), 1) for old in each) for each in split]

    def _too_hard(self, sentences: list[str], target: float | None) -> list[bool]:
        """A line of figures or marks has no level."""
        goal, worded = self._goal, np.array([any(map(str.isalpha, sentence)) for sentence in sentences])
        if target is None:
            return worded.tolist()
        above = goal.source_levels(sentences).numpy() > goal.paragraph_level(target)
        return (worded & (above | [bool(goal.hard_words(sentence, target)) for sentence in sentences])).tolist()

    def _rewrites(self, agent: Any, sentences: list[str], target: float | None, temperature: float | None) -> list[str]:
        if not sentences:
            return []
        guided, level = copy(agent), None if target is None else self._goal.paragraph_level(target)
        if self._goal.words and agent.guidance is None:
            expression = f"{WORD_WEIGHT} * word_level(target={target}) + {COPY_WEIGHT} * copying"
            guided.guidance = self._make_reward(expression)
        return guided.generate(source=sentences, target=level, temperature=temperature)
