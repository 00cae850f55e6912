"""A reward for making the edits that people made."""

from textenv.data import Data, load_pairs
from textenv.data.corpus import references_by_source
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.metrics.edits import SariParts, sari_counts
from textenv.plugins import TerminalReward
from textenv.rewards.references import reference_columns, references_of, rewrites_of


class Sari(TerminalReward):
    """Each text's SARI, from 0 to 1, against its example's references, or else its source's rewrites in `pairs`."""

    def __init__(self, pairs: Data | None = None, column: str | None = None) -> None:
        self._rewrites, self.column = {} if pairs is None else references_by_source(load_pairs(pairs).train), column

    def evaluate(self, episodes: Episodes) -> list[float]:
        own = self.column or reference_columns(episodes)
        require(own or self._rewrites, "it needs references. Give the env data=, or sources with a reference column.")
        references = references_of(episodes, self.column) if own else rewrites_of(episodes, self._rewrites)
        counts = sari_counts(episodes.source_texts, episodes.texts, references)
        return [SariParts.of(row).score / 100 for row in counts[:, None]]
