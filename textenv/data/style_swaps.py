"""Pairs to learn style transfer from, where there are none: real sentences, and noisy versions in another style."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from textenv.data import Example
from textenv.data.corpus import spread
from textenv.data.markers import WORD, StyleCounts

_MARKER_RATIOS = (4.0, 2.0, 1.25)
"""The first is taken that finds a marker in half the sentences. In a small corpus no word is common enough for 4."""
_SHARE_UNCHANGED = 0.08
_TRIES = 4


class _Span(NamedTuple):
    """A run of style markers: its place in the text, and the words on each side."""

    start: int
    end: int
    before: str
    after: str


class StyleSwaps:
    """Replaces a sentence's style markers with those that another style has between the same words."""

    def __init__(self, examples: Sequence[Example], names: Sequence[str]) -> None:
        self._names, self._counts = list(names), StyleCounts(examples, names)
        for ratio in _MARKER_RATIOS:
            self._markers, some = self._counts.markers(ratio), spread(examples, 1000)
            if 2 * sum(any(self._spans(example.text)) for example in some) >= len(some):
                break
        self._seen: dict[tuple[str, str | None, str | None], list[str]] = defaultdict(list)
        for example in examples:
            for span in self._spans(example.text):
                for context in _contexts(span):
                    self._seen[example.style, *context].append(example.text[span.start : span.end])

    def pairs(self, examples: Sequence[Example], seed: int) -> list[Example]:
        """Each example that can be swapped, as the rewrite of its swapped self.

        A few are their own source, so that a sentence that is in the target style already is left alone.
        """
        rng, pairs = random.Random(seed), []
        for example in examples:
            if rng.random() < _SHARE_UNCHANGED:
                pairs.append(example._replace(source=example.text))
            elif spans := list(self._spans(example.text)):
                style = rng.choice([name for name in self._names if name != example.style])
                tries = [self._swapped(example.text, spans, style, rng) for _ in range(_TRIES)]
                verdicts = self._counts.probabilities(tries).argmax(1) == self._names.index(style)
                if source := next((text for text, right in zip(tries, verdicts, strict=True) if right), ""):
                    pairs.append(example._replace(source=source))
        return pairs

    def _swapped(self, text: str, spans: Sequence[_Span], style: str, rng: random.Random) -> str:
        for span in reversed(spans):
            choices = next(filter(None, (self._seen.get((style, *context)) for context in _contexts(span))), [""])
            text = text[: span.start] + rng.choice(choices) + text[span.end :]
        return " ".join(text.split())

    def _spans(self, text: str) -> Iterator[_Span]:
        words = list(WORD.finditer(text))
        lower = ["", *(word[0].lower() for word in words), ""]
        for marked, group in groupby(range(len(words)), lambda i: lower[i + 1] in self._markers):
            if marked:
                first, *_, last = 2 * list(group)
                yield _Span(words[first].start(), words[last].end(), lower[first], lower[last + 2])


def _contexts(span: _Span) -> list[tuple[str | None, str | None]]:
    """From the most telling to the least."""
    return [(span.before, span.after), (span.before, None), (None, span.after), (None, None)]
