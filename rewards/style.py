"""A reward for being in the target style."""

import torch
from torch import Tensor

from textenv.data import Data, load_styles
from textenv.data.examples import style_names
from textenv.data.markers import StyleCounts
from textenv.episodes import Episodes
from textenv.errors import InputError, require
from textenv.networks import Goal, SentenceClassifier
from textenv.plugins import TerminalReward
from textenv.rewards.learned import Learned
from textenv.runs import Run, RunLike
from textenv.tasks.styles import Styles
from textenv.tokenization.vocabulary import Vocabulary


class Style(Learned, TerminalReward):
    """The probability that a text is in its episode's target style.

    Args:
        run: A run of `textenv train transfer`, whose classifier then scores the texts.
        examples: Otherwise, sentences with styles. Naive Bayes on their word counts then scores the texts.
        goal: What the env's targets mean, to check that they are these styles.
    """

    network: SentenceClassifier

    def __init__(self, run: RunLike | None = None, examples: Data | None = None, goal: Goal | None = None) -> None:
        self._counts = None
        if run is not None and (examples is None or Run(run).has("classifier")):
            self.network = Run(run).classifier()
            self.vocabulary, names = self.network.vocabulary, self.network.styles
        elif examples is not None:
            train = load_styles(examples).train
            names = style_names(train)
            self._counts = StyleCounts(train, names)
        else:
            raise InputError("The style reward needs a run of `textenv train transfer`, or examples of each style.")
        own = Styles(names).describe()
        require(
            not goal or goal.describe() == own, f"The style reward knows the {own}, which this env does not ask for."
        )

    def prepare(self, vocabulary: Vocabulary, device: torch.device) -> None:
        if not self._counts:
            super().prepare(vocabulary, device)

    def evaluate(self, episodes: Episodes) -> Tensor:
        if self._counts:
            probabilities = torch.from_numpy(self._counts.probabilities(episodes.texts)).to(episodes.device)
        else:
            trimmed = episodes.trimmed()
            probabilities = self.network.logits(trimmed.ids, trimmed.lengths).softmax(1)
        return probabilities.gather(1, episodes.target_values.long()[:, None])[:, 0]
