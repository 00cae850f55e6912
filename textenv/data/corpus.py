"""Sentences, or examples, in three splits."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from textenv.errors import require

SPLITS = ("train", "validation", "test")
_SMALLEST_TO_SPLIT = 100


class Example(NamedTuple):
    """A sentence with what is known of it: the source that it rewrites, its level, its style."""

    text: str
    source: str = ""
    level: float | None = None
    style: str = ""


Item = TypeVar("Item", str, Example, dict[str, Any])
Value = TypeVar("Value")


@dataclass(frozen=True, repr=False)
class Corpus(Generic[Item]):
    """What to train on, to choose settings on and to report on.

    `source` is the name or absolute path that loads it again, and None for Python lists.
    """

    train: list[Item]
    validation: list[Item] = field(default_factory=list)
    test: list[Item] = field(default_factory=list)
    source: str | None = None

    def split(self, name: str) -> list[Item]:
        require(name in SPLITS, f"There is no split {name!r}: use one of {', '.join(SPLITS)}.")
        items: list[Item] = getattr(self, name)
        require(items, f"{self.source or 'The data'} has no {name} sentences.")
        return items

    def with_held_out(self) -> Self:
        """Fill an empty validation or test split with a twentieth of the training set, if that has 100 sentences.

        A sentence's split depends on its letters and digits alone. So repeats never straddle two splits, and adding or
        reordering lines moves no other line. Pairs that share a sentence stay together.
        """
        if (self.validation and self.test) or len(set(map(_identity, self.train))) < _SMALLEST_TO_SPLIT:
            return self
        train: list[Item] = []
        validation, test = list(self.validation), list(self.test)
        destinations: list[list[Item]] = [train] * 20
        destinations[:2] = train if validation else validation, train if test else test
        for item, group in zip(self.train, _groups(self.train), strict=True):
            destinations[group % len(destinations)].append(item)
        return replace(self, train=train, validation=validation, test=test) if train else self

    def checksum(self) -> str:
        """SHA-256 of all three splits."""
        splits = ("\n".join(map(str, getattr(self, name))) for name in SPLITS)
        return hashlib.sha256("\n\n".join(splits).encode()).hexdigest()

    def __repr__(self) -> str:
        return f"Corpus({self.source!r}, {', '.join(f'{name}: {len(getattr(self, name))}' for name in SPLITS)})"


def letters_and_digits(text: str) -> str:
    """What is left of `text` without case, spacing and punctuation. Two sentences that share it count as the same."""
    return "".join(filter(str.isalnum, text.lower()))


def references_by_source(pairs: Sequence[Example]) -> dict[str, list[str]]:
    references: dict[str, list[str]] = {}
    for pair in pairs:
        references.setdefault(pair.source, []).append(pair.text)
    return references


def _groups(items: Sequence[object]) -> list[int]:
    """A hash for each item. Pairs that are linked through their sentences all get the lowest of their hashes."""
    examples = [item for item in items if isinstance(item, Example)]
    if not examples:
        return [_hash(str(_identity(item))) for item in items]
    from scipy.sparse import coo_array, csgraph

    hashes, ends = np.unique([(_hash(e.text), _hash(e.source or e.text)) for e in examples], return_inverse=True)
    texts, sources = ends.reshape(-1, 2).T
    links = coo_array((np.ones(len(texts)), (texts, sources)), shape=(len(hashes), len(hashes)))
    _, components = csgraph.connected_components(links, directed=False)
    return hashes[np.unique(components, return_index=True)[1]][components[texts]].tolist()


def _identity(item: object) -> object:
    """Rows with one prompt count as the same, whatever their other columns."""
    return str(item["prompt"]) if isinstance(item, dict) else item


def _hash(text: str) -> int:
    return zlib.crc32(letters_and_digits(text).encode())


def spread(items: Sequence[Value], count: int) -> list[Value]:
    """At most `count` items from all through the list, which in a real corpus is often in order of topic."""
    return [items[place] for place in np.linspace(0, len(items) - 1, min(count, len(items)), dtype=int)]
