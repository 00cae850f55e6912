"""A reward for keeping the source's words."""

from collections import Counter

from textenv.data.markers import WORD
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.plugins import TerminalReward


class Content(TerminalReward):
    """The F1 of the text's n-grams, up to `n`, against its source's: 1 for a copy. Case is ignored."""

    def __init__(self, n: int = 2) -> None:
        require(n >= 1, f"The n-gram order is 1 or more, not {n}.")
        self.n = n

    def evaluate(self, episodes: Episodes) -> list[float]:
        pairs = zip(map(self._ngrams, episodes.texts), map(self._ngrams, episodes.source_texts), strict=True)
        return [2 * (text & source).total() / max(1, text.total() + source.total()) for text, source in pairs]

    def _ngrams(self, text: str) -> Counter[tuple[str, ...]]:
        words = tuple(WORD.findall(text.lower()))
        return Counter(words[i : i + n] for n in range(1, self.n + 1) for i in range(len(words) - n + 1))
