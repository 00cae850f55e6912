"""A reward for n-grams that real text has."""

from functools import cached_property
from typing import Any

from textenv.data import Data, load_pairs, load_texts
from textenv.data.corpus import references_by_source
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.metrics import References
from textenv.rewards.references import ReferenceReward, reference_columns, rewrites_of
from textenv.tokenization.vocabulary import space_characters, split_words


class Bleu(ReferenceReward):
    """Each text's BLEU-n, from 0 to 1. Case is ignored, and in scripts without spaces a character is a word.

    Args:
        data: The references of every text that has no source.
        n: The longest n-gram.
        pairs: Sources and their rewrites. A text that has a source is compared with that source's rewrites alone.
        column: The examples' own references, which come before both. The default is as for `ReferenceReward`. A
            completion is compared with them by sacreBLEU.
    """

    scores_prefixes = True

    def __init__(
        self, data: Data | None = None, n: int = 4, *, pairs: Data | None = None, column: str | None = None
    ) -> None:
        super().__init__(column)
        require(n >= 1, f"The n-gram order is 1 or more, not {n}.")
        self._texts, self._n = [] if data is None else load_texts(data), n
        self._rewrites = {} if pairs is None else references_by_source(load_pairs(pairs).train)

    def check(self, starts: Episodes) -> None:
        given = self._texts or self._rewrites or self.column or reference_columns(starts)
        require(given, "The bleu reward needs references. Give the env data=, or prompts with a reference column.")

    def evaluate(self, episodes: Episodes) -> Any:
        if self.column or reference_columns(episodes):
            return super().evaluate(episodes)
        if episodes.sources is None:
            self.check(episodes)
            return self._references.bleu(_words(episodes.texts))[:, -1]
        require(self._rewrites, "it needs each source's rewrites. Use Bleu(pairs=...), or content if there are none.")
        pairs = zip(_words(episodes.texts), rewrites_of(episodes, self._rewrites), strict=True)
        return [References(_words(rewrites), self._n).bleu([words])[0, -1] for words, rewrites in pairs]

    def compare(self, completion: str, references: list[str]) -> float:
        from sacrebleu import BLEU

        scorer = BLEU(lowercase=True, max_ngram_order=self._n, effective_order=True)
        return scorer.sentence_score(space_characters(completion), list(map(space_characters, references))).score / 100

    @cached_property
    def _references(self) -> References:
        return References(_words(self._texts or [text for each in self._rewrites.values() for text in each]), self._n)


def _words(texts: list[str]) -> list[list[str]]:
    return [split_words(space_characters(text.lower())) for text in texts]
