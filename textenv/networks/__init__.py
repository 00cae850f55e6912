"""Policies, and the networks behind the learned rewards."""

from textenv.networks.causal import CausalPolicy
from textenv.networks.discriminator import SentenceClassifier
from textenv.networks.estimators import Estimator, Readability, Regressor
from textenv.networks.goals import Goal, Levels, Styles
from textenv.networks.guided import GuidedPolicy
from textenv.networks.guider import Guider
from textenv.networks.lstm import LstmPolicy
from textenv.networks.policy import Policy
from textenv.networks.rewriter import GuidedRewriter
from textenv.networks.seq2seq import Seq2SeqPolicy
from textenv.networks.value import PrefixValue

__all__ = [
    "CausalPolicy",
    "Estimator",
    "Goal",
    "GuidedPolicy",
    "GuidedRewriter",
    "Guider",
    "Levels",
    "LstmPolicy",
    "Policy",
    "PrefixValue",
    "Readability",
    "Regressor",
    "SentenceClassifier",
    "Seq2SeqPolicy",
    "Styles",
]
