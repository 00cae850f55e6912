"""Policies, and the networks behind the learned rewards."""

from textenv.networks.discriminator import SentenceClassifier
from textenv.networks.guided import GuidedPolicy
from textenv.networks.guider import Guider
from textenv.networks.lstm import LstmPolicy
from textenv.networks.policy import Policy
from textenv.networks.value import PrefixValue

__all__ = ["GuidedPolicy", "Guider", "LstmPolicy", "Policy", "PrefixValue", "SentenceClassifier"]
