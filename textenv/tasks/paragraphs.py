"""Simplifying paragraphs, a sentence at a time."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from textenv.data.sentences import split_sentences
from textenv.metrics.entailment import EntailmentModel
from textenv.plugins import Reward
from textenv.tasks.levels import Levels

_WORD_WEIGHT = 3.0
"""What a word above the target loses from its logit. With more, a term that has no easy synonym gets a wrong one."""
_MILDER_BY = (0.04, 0.16)
"""How far above the target's level each candidate is asked for, as a share of the scale. A milder one drops less."""
_LEAST_ENTAILED, _HARD_WORD_COST = 0.2, 0.2


class ParagraphSimplifier:
    """Rewrites the sentences that are above their paragraph's target, and leaves the others as they are.

    Args:
        goal: The estimator, the word list and the calibration.
        make_reward: Builds a reward from an expression, with that word list.
    """

    def __init__(self, goal: Levels, make_reward: Callable[[str], Reward]) -> None:
        self._goal, self._make_reward = goal, cache(make_reward)
        self._entailment_model = cache(EntailmentModel)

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
        goal, guided = self._goal, copy(agent)
        if not sentences:
            return []
        if target is None:
            return agent.generate(source=sentences, temperature=temperature)
        if goal.words and agent.guidance is None:
            guided.guidance = self._make_reward(f"{_WORD_WEIGHT} * word_level(target={target})")
        levels = [
            goal.paragraph_level(target) + share * (goal.high - goal.low)
            for share in (_MILDER_BY if goal.rerank else (0.0,))
        ]
        candidates = [
            guided.generate(source=sentences, target=min(level, goal.high), temperature=temperature) for level in levels
        ]
        return self._most_faithful(sentences, candidates, target, agent.device) if goal.rerank else candidates[0]

    def _most_faithful(
        self, sentences: list[str], candidates: list[list[str]], target: float, device: Any
    ) -> list[str]:
        """The best candidate for each sentence, or the sentence itself if it entails none of them."""
        model = self._entailment_model(device=device)
        entailment = np.array([model.both_ways(sentences, each) for each in candidates])
        hard = np.array([[len(self._goal.hard_words(text, target)) for text in each] for each in candidates])
        scores = np.where(entailment[..., 0] >= _LEAST_ENTAILED, entailment.mean(2) - _HARD_WORD_COST * hard, -np.inf)
        best = zip(scores.argmax(0), np.isfinite(scores.max(0)), strict=True)
        return [candidates[choice][row] if found else sentences[row] for row, (choice, found) in enumerate(best)]
