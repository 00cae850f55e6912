"""Vocabularies of word pieces: a `tokenizers.Tokenizer`, such as one learned from the data."""

import json
import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any, Self

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from textenv.tokenization.vocabulary import Vocabulary


class SubwordVocabulary(Vocabulary):
    """The ids of a `tokenizers.Tokenizer`. A literal `<eos>` in a text is spelled out, and never read as that token.

    Args:
        tokenizer: Its JSON.
        eos_id: The end token.
        pad_id: The padding. If the tokenizer has none of its own, it is one id past the others.
    """

    def __init__(self, tokenizer: str, eos_id: int, pad_id: int) -> None:
        self._json, self._tokenizer, self.eos_id, self.pad_id = tokenizer, plain_tokenizer(tokenizer), eos_id, pad_id
        self._size = max(self._tokenizer.get_vocab_size(), pad_id + 1)
        self._reserved = {index for index, token in self._tokenizer.get_added_tokens_decoder().items() if token.special}
        self.special_ids = tuple(sorted((self._reserved | {pad_id}) - {eos_id}))

    @classmethod
    def build(cls, texts: Iterable[str], size: int = 4000) -> Self:
        """Byte-pair encoding over bytes, so that any text can be written, and comes back exactly."""
        tokenizer, alphabet = Tokenizer(models.BPE()), pre_tokenizers.ByteLevel.alphabet()
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
        settings: dict[str, Any] = {"special_tokens": ["<pad>", "<eos>"], "initial_alphabet": alphabet}
        tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=size, show_progress=False, **settings))
        return cls(tokenizer.to_str(), eos_id=1, pad_id=0)

    def __len__(self) -> int:
        return self._size

    def encode(self, text: str) -> list[int]:
        return self.encode_all([text])[0]

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        rows = [each.ids for each in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
        return [row if self._structural.isdisjoint(row) else self._spelled_out(row) for row in rows]

    def warn_of_unknown(self, texts: Iterable[str]) -> None:
        if self._unknown_id is None:
            return
        texts = list(set(texts))
        unknown = {
            text[start:end].strip()
            for text, encoding in zip(texts, self._tokenizer.encode_batch(texts, add_special_tokens=False), strict=True)
            for index, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)
            if index == self._unknown_id
        }
        if unknown:
            listed = ", ".join(map(repr, sorted(unknown)[:5])) + f" and {len(unknown) - 5:,} more" * (len(unknown) > 5)
            warnings.warn(
                f"The tokenizer lacks {listed}. A policy reads each as {self._tokenizer.id_to_token(self._unknown_id)} "
                "and cannot write it. A byte-level model, such as BART or GPT-2, has every character.",
                stacklevel=3,
            )

    @cached_property
    def _structural(self) -> set[int]:
        """The ids that no plain text may be encoded as."""
        return {self.eos_id, self.pad_id, *self.other_end_ids}

    @cached_property
    def _unknown_id(self) -> int | None:
        model = json.loads(self._json)["model"]
        return self._tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")

    def decode(self, ids: Iterable[int]) -> str:
        ends = self._structural - {self.pad_id}
        text = [int(index) for index in takewhile(lambda index: index not in ends, ids) if index != self.pad_id]
        return self._tokenizer.decode(text, skip_special_tokens=False)

    @cached_property
    def opening(self) -> list[int]:
        """The special tokens that the tokenizer's model expects before a text."""
        return list(takewhile(self._reserved.__contains__, self._tokenizer.encode("a").ids))[:1]

    def to_json(self) -> dict[str, Any]:
        return {"tokenizer": self._json, "eos_id": self.eos_id, "pad_id": self.pad_id}

    def __reduce__(self) -> tuple[type, tuple[str, int, int]]:
        return type(self), (self._json, self.eos_id, self.pad_id)

    def _spelled_out(self, row: list[int]) -> list[int]:
        """Some tokenizers have their special tokens among their ordinary pieces too."""
        pieces = (self._tokenizer.id_to_token(i) if i in self._structural else None for i in row)
        spelled = (
            map(self._tokenizer.token_to_id, piece) if piece else [i] for piece, i in zip(pieces, row, strict=True)
        )
        return [index for ids in spelled for index in ids if index is not None]


def plain_tokenizer(serialized: str) -> Tokenizer:
    """One that neither pads nor cuts, and takes the names of its special tokens for text."""
    tokenizer = Tokenizer.from_str(serialized)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    return tokenizer
