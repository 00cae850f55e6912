"""A reward for keeping the source's meaning."""

import numpy as np

from textenv.backend.huggingface import ModelName
from textenv.episodes import Episodes
from textenv.metrics.pretrained import SENTENCE_ENCODER, SentenceEncoder
from textenv.plugins import TerminalReward
from textenv.rewards.learned import OnDevice


class Meaning(OnDevice, TerminalReward):
    """The cosine of the text's sentence embedding with its source's, or 0 if that is negative."""

    network: SentenceEncoder

    def __init__(self, model: ModelName = SENTENCE_ENCODER) -> None:
        self.network = SentenceEncoder(model)

    def evaluate(self, episodes: Episodes) -> np.ndarray:
        return self.network.similarity(episodes.texts, episodes.source_texts).clip(min=0)
