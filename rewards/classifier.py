"""Any Hugging Face classifier or reward model."""

import numpy as np

from textenv.backend.huggingface import ModelName
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.metrics.pretrained import TextClassifier
from textenv.networks import Goal
from textenv.plugins import TerminalReward
from textenv.rewards.learned import OnDevice


class Classifier(OnDevice, TerminalReward):
    """The probability that `model` gives to `label`, for the prompt and its completion together.

    A model with one output gives that score. With no `label` in `Transfer-v0`, it is the target style's name.
    """

    network: TextClassifier
    scores_prefixes = True

    def __init__(self, model: ModelName, label: str | None = None, goal: Goal | None = None) -> None:
        self.network = TextClassifier(model)
        labels = self.network.labels
        self.unsafe_in_product = "its score can be negative, so add it instead." if len(labels) == 1 else None
        wanted = [label] if label else labels if len(labels) == 1 else goal.names if goal else []
        require(wanted, f"Choose the label to reward: pass label= as one of {', '.join(labels)}.")
        self._columns = np.array([self.network.column(each) for each in wanted])

    def evaluate(self, episodes: Episodes) -> np.ndarray:
        chosen = episodes.target_values.long().numpy(force=True) if len(self._columns) > 1 else 0
        return self.network(episodes.texts)[np.arange(len(episodes)), self._columns[chosen]]
