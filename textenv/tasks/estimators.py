"""Difficulty estimators, which give a sentence its reading level."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from textenv.backend import huggingface
from textenv.backend.huggingface import ModelName
from textenv.data import Example
from textenv.data.sentences import split_sentences
from textenv.errors import InputError, require
from textenv.runs import Run, RunLike
from textenv.tokenization.subwords import plain_tokenizer

FORMULA = "formula"
"""The name of the estimator that needs no training."""

_BRACKETS_AND_QUOTES = re.compile(r"""-[LR][RSC]B-|[][(){}"`“”«»]|''|(?<!\w)'(?!(?:s|re|ve|ll|d|m)\b)|'(?!\w)""")
_PIECE = re.compile(r"\w+|[^\w\s]")
_WORD = re.compile(r"[^\W_]+(?: ' [^\W_]+)?")
_SENTENCE_END = re.compile(r"(?<=\w\w) [.!?]+(?= [A-Z])")
_SYLLABLE = re.compile(r"(?!(?<=[^aeiouyl])e[sd]?$)[aeiouy]+")
_LATIN_LETTER = re.compile("[a-zA-Z\u00c0-\u024f\u1e00-\u1eff]")
_HIGHEST_GRADE = 18.0


def canonical(text: str) -> str:
    """Normalise a sentence so that tokenised and raw text agree: space the punctuation, drop brackets and quotes."""
    text = text.replace("’", "'").replace("‘", "'").replace(" n't", "n't").replace("cannot", "can not")
    return " ".join(_PIECE.findall(_BRACKETS_AND_QUOTES.sub(" ", text)))


def mean_level(sentences: Sequence[str], levels: Sequence[float]) -> float:
    """The level of a paragraph: the mean of its sentences' levels, weighted by their numbers of words."""
    return fmean(levels, [max(1, len(_WORD.findall(canonical(sentence)))) for sentence in sentences])


class Estimator(nn.Module, ABC):
    """Gives each text a level on a scale from `low` to `high`."""

    config: dict[str, Any]

    def __init__(self, low: float, high: float) -> None:
        super().__init__()
        require(low < high, f"The levels must differ, and all of these are {low:g}.")
        self.low, self.high = low, high

    def can_read(self, text: str) -> bool:
        """Whether the level of `text` means anything."""
        return True

    def check_script(self, texts: Sequence[str]) -> None:
        """Refuse users' sentences in a script that this estimator cannot read. A policy's outputs are never refused."""

    @torch.no_grad()
    def levels(self, texts: Sequence[str]) -> Tensor:
        """Estimate the (N,) levels, on the CPU. Duplicate texts are computed once."""
        forms = list(map(canonical, texts))
        places = {form: place for place, form in enumerate(dict.fromkeys(forms))}
        return self(list(places)).float().cpu().clamp(self.low, self.high)[[places[form] for form in forms]]

    @abstractmethod
    def forward(self, texts: Sequence[str]) -> Tensor:
        """Estimate the (N,) unclamped levels of texts in `canonical` form."""


class Readability(Estimator):
    """The Flesch-Kincaid grade (Kincaid et al. 1975), or a linear map of it. It is for English, and untrained."""

    def __init__(self, low: float = 0.0, high: float = _HIGHEST_GRADE, slope: float = 1.0, offset: float = 0.0) -> None:
        super().__init__(low, high)
        self.config = {"low": low, "high": high, "slope": slope, "offset": offset}

    @classmethod
    def fitted(cls, examples: Sequence[Example]) -> Self:
        """Fit the map to the examples' levels by least squares. Its range is wide enough for their sources too."""
        cls().check_script([example.text for example in examples])
        levels = np.array([example.level for example in examples], dtype=float)
        grades = [flesch_kincaid(canonical(example.text)) for example in examples]
        require(np.ptp(levels) and np.ptp(grades), "The levels, and the sentences' lengths, must not all be the same.")
        slope, offset = np.polyfit(grades, levels, 1).tolist()
        sources = [slope * flesch_kincaid(canonical(e.source)) + offset for e in examples if e.source]
        highest = max(levels.max(), np.ceil(np.percentile(sources, 95)) if sources else -np.inf)
        return cls(float(levels.min()), float(highest), slope, offset)

    def check_script(self, texts: Sequence[str]) -> None:
        foreign = [text for text in texts if not self.can_read(text)]
        if 2 * len(foreign) > sum(map(bool, texts)):
            raise InputError(
                f"The Flesch-Kincaid formula is for English, and cannot grade {foreign[0][:40]!r}. "
                "Train an estimator on a model of that language with `textenv train difficulty`, and use its run."
            )

    def can_read(self, text: str) -> bool:
        """Whether at least half of its letters are Latin."""
        return text.isascii() or 2 * len(_LATIN_LETTER.findall(text)) >= sum(map(str.isalpha, text))

    def forward(self, texts: Sequence[str]) -> Tensor:
        return torch.tensor(list(map(flesch_kincaid, texts))) * self.config["slope"] + self.config["offset"]


def flesch_kincaid(text: str) -> float:
    """Grade a text in `canonical` form. A syllable is a run of vowels, other than a silent final e."""
    words = _WORD.findall(text.lower())
    syllables = sum(max(1, len(_SYLLABLE.findall(word))) for word in words)
    sentences = 1 + len(_SENTENCE_END.findall(text))
    return 0.39 * len(words) / sentences + 11.8 * syllables / max(1, len(words)) - 15.59


class Regressor(Estimator):
    """A BERT-family encoder under a linear head, which reads the mean of its last layer.

    Args:
        low: The lowest level.
        high: The highest level.
        tokenizer: The tokenizer, serialised as JSON.
        encoder: A transformers model, or its config.
        by_sentence: It learned from single sentences, so a text's level is the mean of its sentences', weighted by
            their numbers of words. Read whole, two short sentences would count as one long one.
    """

    def __init__(self, low: float, high: float, tokenizer: str, encoder: Any, by_sentence: bool = False) -> None:
        super().__init__(low, high)
        self.encoder = huggingface.build_model("AutoModel", encoder) if isinstance(encoder, dict) else encoder
        self.config = {"low": low, "high": high, "tokenizer": tokenizer, "encoder": huggingface.config_of(self.encoder)}
        self.config["by_sentence"] = by_sentence
        self._tokenizer = plain_tokenizer(tokenizer)
        self.head = nn.Linear(self.encoder.config.hidden_size, 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    @classmethod
    def from_pretrained(cls, name: ModelName, low: float, high: float, *, by_sentence: bool = False) -> Self:
        tokenizer = huggingface.load("AutoTokenizer", name).backend_tokenizer.to_str()
        return cls(low, high, tokenizer, huggingface.load_model("AutoModel", name), by_sentence)

    def levels(self, texts: Sequence[str]) -> Tensor:
        if not self.config["by_sentence"]:
            return super().levels(texts)
        split = [split_sentences(text) or [text] for text in texts]
        levels = super().levels([sentence for each in split for sentence in each]).split(list(map(len, split)))
        return torch.tensor([mean_level(*each) for each in zip(split, map(Tensor.tolist, levels), strict=True)])

    def forward(self, texts: Sequence[str]) -> Tensor:
        rows = [each.ids or [0] for each in self._tokenizer.encode_batch_fast(texts)]
        order, means = [], []
        for places, ids, mask in huggingface.batches(rows, self.encoder):
            means.append(huggingface.mean_pooled(self.encoder, ids, mask))
            order += places
        outputs = self.head(torch.cat(means))[np.argsort(order), 0].float()
        return (self.low + self.high) / 2 + outputs * (self.high - self.low) / 5


def load_estimator(source: Estimator | RunLike) -> Estimator:
    """Resolve an estimator object, the name `"formula"`, or a run folder that holds an estimator."""
    if isinstance(source, Estimator):
        return source
    return Readability() if source == FORMULA else Run(source).estimator()
