"""A reward for saying what the source says."""

import numpy as np

from textenv.backend.huggingface import ModelName
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.metrics.entailment import ENTAILMENT_MODEL, EntailmentModel
from textenv.plugins import TerminalReward
from textenv.rewards.learned import OnDevice


class Entailment(OnDevice, TerminalReward):
    """The probability that the source entails the text, averaged with the probability that the text entails the source.

    The first falls when the text adds or changes a fact, and the second when it leaves one out.

    Args:
        model: A Hugging Face model of natural language inference, by name or folder.
        backward: The weight of the second probability, from 0 to 1.
    """

    network: EntailmentModel

    def __init__(self, model: ModelName = ENTAILMENT_MODEL, backward: float = 0.5) -> None:
        require(0 <= backward <= 1, f"backward is from 0 to 1, not {backward}.")
        self.network, self._weights = EntailmentModel(model), np.array([1 - backward, backward])

    def evaluate(self, episodes: Episodes) -> np.ndarray:
        return self.network.both_ways(episodes.source_texts, episodes.texts) @ self._weights
