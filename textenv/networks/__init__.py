"""The networks that are not policies: parts of policies, and the models behind the learned rewards."""

from textenv.networks.classifier import SentenceClassifier
from textenv.networks.goal import Goal
from textenv.networks.guider import Guider
from textenv.networks.value import PrefixValue

__all__ = ["Goal", "Guider", "PrefixValue", "SentenceClassifier"]
