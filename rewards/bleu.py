"""A reward for n-grams that real text has."""

from functools import cached_property

import torch
from torch import Tensor

from textenv.data import Data, Example, load_pairs, load_texts
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.metrics import References
from textenv.plugins import TerminalReward
from textenv.tokenization.vocabulary import Vocabulary, space_characters, split_words


class Bleu(TerminalReward):
    """Each text's BLEU-n, from 0 to 1. Case is ignored, and in scripts without spaces a character is a word.

    Args:
        data: The references of every text that has no source.
        n: The longest n-gram.
        pairs: Sources and their rewrites. A text that has a source is compared with that source's rewrites alone.
    """

    def __init__(self, data: Data | None = None, n: int = 4, *, pairs: Data | None = None) -> None:
        require(data is not None or pairs is not None, "The bleu reward needs references. Give the env data=.")
        require(n >= 1, f"The n-gram order is 1 or more, not {n}.")
        self._texts, self._n = [] if data is None else load_texts(data), n
        if isinstance(pairs, list):  # The examples of a style need not have sources.
            pairs = [pair for pair in pairs if not isinstance(pair, Example) or pair.source] or None
        self._pairs = [] if pairs is None else load_pairs(pairs).train
        self._rewrites: dict[Vocabulary, dict[str, list[str]]] = {}

    def prepare(self, vocabulary: Vocabulary, device: torch.device) -> None:
        """A source is known by what is left of it after the vocabulary has read it."""
        if self._pairs and vocabulary not in self._rewrites:
            rewrites = self._rewrites[vocabulary] = {}
            for pair, ids in zip(self._pairs, vocabulary.encode_all([p.source for p in self._pairs]), strict=True):
                rewrites.setdefault(vocabulary.decode(ids), []).append(pair.text)

    def evaluate(self, episodes: Episodes) -> Tensor:
        words = _words(episodes.texts)
        if episodes.sources is None:
            return torch.from_numpy(self._references.bleu(words)[:, -1])
        require(self._pairs, "it needs each source's rewrites. Use Bleu(pairs=...), or content if there are none.")
        rewrites, scores = self._rewrites[episodes.vocabulary], torch.zeros(len(words), dtype=torch.float64)
        rows_by_source: dict[str, list[int]] = {}
        for row, source in enumerate(episodes.source_texts):
            rows_by_source.setdefault(source, []).append(row)
        for source, rows in rows_by_source.items():
            require(source in rewrites, f"its data has no rewrite of {source[:60]!r}.")
            references = References(_words(rewrites[source]), self._n)
            scores[rows] = torch.from_numpy(references.bleu([words[row] for row in rows])[:, -1])
        return scores

    @cached_property
    def _references(self) -> References:
        return References(_words(self._texts or [pair.text for pair in self._pairs]), self._n)


def _words(texts: list[str]) -> list[list[str]]:
    return [split_words(space_characters(text.lower())) for text in texts]
