"""Sentences in three splits."""

import hashlib
import zlib
from dataclasses import dataclass, field, replace
from typing import Self

from textenv.errors import require

SPLITS = ("train", "validation", "test")
_SMALLEST_TO_SPLIT = 100


@dataclass(frozen=True, repr=False)
class Corpus:
    """Sentences to train on, to choose settings on and to report on.

    `source` is the name or absolute path that loads it again, and None for Python lists.
    """

    train: list[str]
    validation: list[str] = field(default_factory=list)
    test: list[str] = field(default_factory=list)
    source: str | None = None

    def split(self, name: str) -> list[str]:
        require(name in SPLITS, f"There is no split {name!r}: use one of {', '.join(SPLITS)}.")
        texts: list[str] = getattr(self, name)
        require(texts, f"{self.source or 'The data'} has no {name} sentences.")
        return texts

    def with_held_out(self) -> Self:
        """Fill an empty validation or test split with a twentieth of the training set, if that has 100 sentences.

        A sentence's split depends on its letters and digits alone. So repeats never straddle two splits, and adding or
        reordering lines moves no other line.
        """
        if len(set(self.train)) < _SMALLEST_TO_SPLIT or (self.validation and self.test):
            return self
        train: list[str] = []
        validation, test = list(self.validation), list(self.test)
        destinations = [train if validation else validation, train if test else test, *[train] * 18]
        for text in self.train:
            destinations[zlib.crc32(letters_and_digits(text).encode()) % len(destinations)].append(text)
        return replace(self, train=train, validation=validation, test=test) if train else self

    def checksum(self) -> str:
        """SHA-256 of all three splits."""
        return hashlib.sha256("\n\n".join("\n".join(getattr(self, name)) for name in SPLITS).encode()).hexdigest()

    def __repr__(self) -> str:
        return f"Corpus({self.source!r}, {', '.join(f'{name}: {len(getattr(self, name))}' for name in SPLITS)})"


def letters_and_digits(text: str) -> str:
    """What is left of `text` without case, spacing and punctuation. Two sentences that share it count as the same."""
    return "".join(filter(str.isalnum, text.lower()))
