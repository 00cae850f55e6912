"""A reward for making the edits that people made."""

import torch

from textenv.data import Data, load_pairs
from textenv.data.corpus import references_by_source
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.metrics.edits import SariParts, sari_counts
from textenv.plugins import TerminalReward
from textenv.tokenization.vocabulary import Vocabulary


class Sari(TerminalReward):
    """Each text's SARI, from 0 to 1, against all of its source's rewrites in the training split of `pairs`."""

    def __init__(self, pairs: Data) -> None:
        self._references = references_by_source(load_pairs(pairs).train)
        self._as_read: dict[Vocabulary, dict[str, list[str]]] = {}

    def prepare(self, vocabulary: Vocabulary, device: torch.device) -> None:
        """A source is known by what is left of it after the vocabulary has read it."""
        if vocabulary not in self._as_read:
            read = map(vocabulary.decode, vocabulary.encode_all(list(self._references)))
            self._as_read[vocabulary] = dict(zip(read, self._references.values(), strict=True))

    def evaluate(self, episodes: Episodes) -> list[float]:
        known, sources = self._as_read[episodes.vocabulary], episodes.source_texts
        for source in sources:
            require(source in known, f"its data has no rewrite of {source[:60]!r}.")
        counts = sari_counts(sources, episodes.texts, [known[source] for source in sources])
        return [SariParts.of(row).score / 100 for row in counts[:, None]]
