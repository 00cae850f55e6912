"""A reward for text that a language model expects."""

import numpy as np

from textenv.backend.huggingface import ModelName
from textenv.episodes import Episodes
from textenv.metrics.pretrained import Surprisal
from textenv.plugins import TerminalReward
from textenv.rewards.learned import OnDevice


class Fluency(OnDevice, TerminalReward):
    """The mean log-probability of the text's tokens under a causal language model, minus its source's if it has one.

    An empty text gets −10, which is about what random tokens get.
    """

    network: Surprisal
    unsafe_in_product = "it is a log-probability, so add it instead."

    def __init__(self, model: ModelName = "distilbert/distilgpt2") -> None:
        self.network = Surprisal(model)

    def evaluate(self, episodes: Episodes) -> np.ndarray:
        own = self._per_token(episodes.texts)
        return own if episodes.sources is None else own - self._per_token(episodes.source_texts)

    def _per_token(self, texts: list[str]) -> np.ndarray:
        nll, tokens = self.network(texts).T
        return np.where(tokens > 0, -nll / tokens.clip(min=1), -10.0)
