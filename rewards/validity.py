"""The ground truth of the built-in corpus."""

from textenv.data.grammar import is_valid
from textenv.episodes import Episodes
from textenv.plugins import TerminalReward


class Validity(TerminalReward):
    """1 for a sentence of the built-in, synthetic grammar, and 0 for any other text."""

    def evaluate(self, episodes: Episodes) -> list[float]:
        return [float(is_valid(text)) for text in episodes.texts]
