"""From examples to the episodes of a rewriting task."""

import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from textenv.data import Example
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks import Goal
from textenv.tasks.estimators import Estimator, Readability
from textenv.tokenization.rows import Rows
from textenv.tokenization.vocabulary import Vocabulary

_EXAMPLES_COMPARED = 300


def fitting(vocabulary: Vocabulary, examples: Sequence[Example], max_length: int) -> list[Example]:
    """The examples whose text and source both leave room for an end token."""
    lengths = token_counts(vocabulary, examples)
    return [example for example, length in zip(examples, lengths, strict=True) if length < max_length]


def token_counts(vocabulary: Vocabulary, examples: Sequence[Example]) -> np.ndarray:
    """The number of tokens in each example's text or source, whichever is longer."""
    texts = Rows.of(vocabulary, [example.text for example in examples])
    sources = Rows.of(vocabulary, [example.source for example in examples])
    return np.maximum(texts.lengths, sources.lengths)


def requests(vocabulary: Vocabulary, goal: Goal, pairs: Sequence[Example], max_length: int) -> Episodes:
    """An empty episode for each pair, which asks for its source in its style or at its level."""
    return goal.pose(vocabulary, [p.source for p in pairs], [p.style or p.level for p in pairs], max_length)


def demonstrations(vocabulary: Vocabulary, goal: Goal, pairs: Sequence[Example], max_length: int) -> Episodes:
    """A finished episode for each pair, with its text as the output."""
    asked = requests(vocabulary, goal, pairs, max_length)
    written = Episodes.from_texts(vocabulary, [pair.text for pair in pairs])
    return replace(asked, ids=written.ids, lengths=written.lengths)


def in_other_styles(examples: Sequence[Example], names: Sequence[str]) -> list[Example]:
    """Each sentence as the source of a rewrite in a style that is not its own. Those that have a source keep it."""
    rng, others = random.Random(0), {name: [other for other in names if other != name] for name in names}
    unknown = sorted({example.style for example in examples} - others.keys())
    require(not unknown, f"The data has the style {', '.join(unknown)}, and the run has only {', '.join(names)}.")
    return [e if e.source else Example("", e.text, style=rng.choice(others[e.style])) for e in examples]


def default_estimator(pairs: Sequence[Example]) -> Estimator:
    """The formula, on the scale of the pairs' levels if they have them."""
    return Readability.fitted(pairs) if pairs and pairs[0].level is not None else Readability()


def levelled(pairs: Sequence[Example], estimator: Estimator, *, relabel: bool = False) -> list[Example]:
    """The pairs with their own levels, brought within the estimator's scale, or else with model-labelled ones."""
    if pairs and (relabel or pairs[0].level is None):
        estimator.check_script(texts := [pair.text for pair in pairs])
        levels = estimator.levels(texts).tolist()
    else:
        levels = [min(max(pair.level or 0.0, estimator.low), estimator.high) for pair in pairs]
    return [pair._replace(level=level) for pair, level in zip(pairs, levels, strict=True)]


def check_scale(pairs: Sequence[Example], estimator: Estimator) -> None:
    """Refuse levels that the estimator does not mean the same by: school grades for CEFR levels, say."""
    if not pairs or pairs[0].level is None:
        return
    given, sample = np.array([pair.level for pair in pairs]), slice(None, None, 1 + len(pairs) // _EXAMPLES_COMPARED)
    offset = estimator.levels([pair.text for pair in pairs[sample]]).mean().item() - given[sample].mean()
    margin = (estimator.high - estimator.low) / 5
    require(
        estimator.low - margin <= given.min() and given.max() <= estimator.high + margin and abs(offset) < margin,
        f"The data's levels, {given.min():g} to {given.max():g}, are not on the estimator's scale, {estimator.low:g} "
        f"to {estimator.high:g}: its own differ by {offset:+.1f}. Train one on this data, or set relabel.",
    )
