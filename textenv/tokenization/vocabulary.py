"""Text to token ids and back."""

import hashlib
import json
import logging
import re
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any, Self

import numpy as np

from textenv.errors import InputError, require

_MARKS = re.escape(".,;:!?\"'()[]{}“”‘’«»„…¿¡")
_TOKEN = re.compile(rf"[^\s{_MARKS}](?:\S*[^\s{_MARKS}])?|[{_MARKS}]+")
_PUNCTUATION = re.compile(rf"(\S?)(?<![{_MARKS}])([{_MARKS}]+)(?=(\S?))")
_SPACING_SAMPLE = 20_000
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
"""The scripts that put no spaces between words: Thai, Lao, Burmese, Khmer, kana and Chinese characters."""
_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}\u3001-\u303f\uff01-\uff0f\uff1a-\uff1f\uff61-\uff9f]")


def space_characters(text: str) -> str:
    """With spaces around each character and mark of a script that has none, so that it counts as a word."""
    return text if text.isascii() else _UNSPACED_CHARACTER.sub(r" \g<0> ", text)


def split_words(text: str) -> list[str]:
    """Split at white space, and peel punctuation off each end. `don't`, `3.5` and `<eos>` stay whole."""
    return _TOKEN.findall(text)


class Vocabulary(ABC):
    """The actions of an environment.

    Attributes:
        eos_id: Ends a text. Our own networks also read it as their first input.
        other_end_ids: Any more ids that end a text, as a chat model's end of turn does.
        pad_id: Fills the unwritten part of an observation.
        special_ids: The ids that are neither text nor an end. No policy generates them.
        exact_prompts: Whether a prompt's ids are all that a Hugging Face model reads, with its control tokens.
    """

    eos_id: int
    pad_id: int
    special_ids: tuple[int, ...]
    other_end_ids: tuple[int, ...] = ()
    exact_prompts = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The ids of `text`, with no end token."""

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return list(map(self.encode, texts))

    def encode_prompts(self, prompts: Sequence[Any]) -> list[list[int]]:
        """The ids of each prompt: a string or, for a chat model's tokenizer, a list of messages."""
        for prompt in prompts:
            if not isinstance(prompt, str):
                raise InputError(f"A prompt is a string, not {prompt!r:.60}. Messages need a chat model's tokenizer.")
        return self.encode_all(prompts)

    def is_end(self, ids: Any) -> Any:
        """True at each of a tensor's or an array's ids that ends a text."""
        ends = ids == self.eos_id
        for other in self.other_end_ids:
            ends = ends | (ids == other)
        return ends

    def warn_of_unknown(self, texts: Iterable[str]) -> None:  # noqa: B027
        """Name any words that a policy could not read in these prompts or sources."""

    @abstractmethod
    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`, up to the first end token and without padding."""

    def decode_prompt(self, ids: Sequence[int]) -> str:
        """The text of ids that begin with a prompt, which may hold end tokens of its own."""
        return self.decode(ids)

    def decode_all(self, ids: np.ndarray) -> list[str]:
        """The texts of (B, T) ids, in which only padding follows an end token."""
        return list(map(self.decode, ids.tolist()))

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Everything that defines this vocabulary. Two are equal when this is."""

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Vocabulary) and self.fingerprint == other.fingerprint)

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """A vocabulary never changes, so copies of a policy or an env spec share it."""
        return self


class WordVocabulary(Vocabulary):
    """Whole words, with their case, and punctuation.

    The special tokens are known by id alone, so a literal `<eos>` in a text is an ordinary word.

    Args:
        words: The words, which take the ids from 3 up.
        closing: Punctuation that is written against the word before it.
        opening: Punctuation that is written against the word after it. A mark that is in both, like `"`, alternates.
        characters: Take every character, white space included, for a word. That suits scripts that have no spaces.
    """

    pad_id, eos_id, unk_id = 0, 1, 2
    special_ids = (pad_id, unk_id)

    def __init__(
        self, words: Sequence[str], closing: Iterable[str] = (), opening: Iterable[str] = (), characters: bool = False
    ) -> None:
        self._characters, self._split = characters, list if characters else split_words
        self.tokens = ["<pad>", "<eos>", "<unk>", *words]
        self._ids = {word: index for index, word in enumerate(words, start=3)}
        self._closing, self._opening = frozenset(closing), frozenset(opening)

    @classmethod
    def build(
        cls, texts: Sequence[str], max_words: int = 10_000, min_count: int = 1, *, characters: bool = False
    ) -> Self:
        """Take the commonest words of `texts`, and space punctuation as `texts` do."""
        counts = Counter(chain.from_iterable(texts if characters else map(split_words, texts)))
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        words = [word for word in ranked[:max_words] if counts[word] >= min_count]
        require(words, f"No word occurs {min_count} or more times in the data, so the vocabulary would be empty.")
        if characters:
            return cls(words, characters=True)
        if 2 * sum(len(_UNSPACED_CHARACTER.findall(word)) > 5 for word in words) > len(words):
            logging.getLogger("textenv").warning(
                "This text has no spaces, so whole phrases become single tokens. "
                "Use --characters, or tokenizer=WordVocabulary.build(texts, characters=True)."
            )
        marks = _PUNCTUATION.findall("\n".join(islice(texts, _SPACING_SAMPLE)))
        outer = [(before, mark, after) for before, mark, after in marks if not (before and after)]
        uses = Counter(mark for _, mark, _ in outer)
        closes = Counter(mark for before, mark, _ in outer if before)
        opens = Counter(mark for _, mark, after in outer if after)
        closing, opening = ([mark for mark in side if 3 * side[mark] > uses[mark]] for side in (closes, opens))
        return cls(words, closing, opening)

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(word, self.unk_id) for word in self._split(text)]

    def warn_of_unknown(self, texts: Iterable[str]) -> None:
        if unknown := sorted({word for text in set(texts) for word in self._split(text) if word not in self._ids}):
            cased = {word.casefold(): word for word in reversed(self._ids)}
            named = (f"{w!r} (it has {cased[w.casefold()]!r})" if w.casefold() in cased else repr(w) for w in unknown)
            listed = ", ".join(islice(named, 5)) + f" and {len(unknown) - 5:,} more" * (len(unknown) > 5)
            warnings.warn(f"The vocabulary lacks {listed}. A policy reads each as <unk>.", stacklevel=3)

    def decode(self, ids: Iterable[int]) -> str:
        pieces, space, quotes = [], "", set[str]()
        for index in ids:
            if index == self.eos_id:
                break
            if index == self.pad_id:
                continue
            token = self.tokens[index]
            closes, opens = token in self._closing, token in self._opening
            if closes and opens:
                closes, opens = token in quotes, token not in quotes
                quotes ^= {token}
            pieces.append(token if closes else space + token)
            space = "" if opens or self._characters else " "
        return "".join(pieces)

    def decode_all(self, ids: np.ndarray) -> list[str]:
        """Only opening punctuation makes a token's spacing depend on the others."""
        spaced, opens = self._spacing
        texts = list(map("".join, spaced[ids].tolist()))
        texts = texts if self._characters else [text.removeprefix(" ") for text in texts]
        for row in np.flatnonzero(opens[ids].any(1)) if self._opening else ():
            texts[row] = self.decode(ids[row].tolist())
        return texts

    @cached_property
    def _spacing(self) -> tuple[np.ndarray, np.ndarray]:
        """Each token with any space before it, and whether it is opening punctuation."""
        spaced = [token if self._characters or token in self._closing else " " + token for token in self.tokens]
        spaced[self.pad_id] = spaced[self.eos_id] = ""
        return np.array(spaced, dtype=object), np.array([token in self._opening for token in self.tokens])

    def to_json(self) -> dict[str, Any]:
        words = {"words": self.tokens[3:], "closing": sorted(self._closing), "opening": sorted(self._opening)}
        return words | ({"characters": True} if self._characters else {})
