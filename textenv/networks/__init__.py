"""Policies, and the networks behind the learned rewards."""

from textenv.networks.classifier import SentenceClassifier
from textenv.networks.goal import Goal
from textenv.networks.guider import Guider
from textenv.networks.value import PrefixValue
from textenv.policies.base import Policy
from textenv.policies.causal import CausalPolicy
from textenv.policies.guided import GuidedPolicy
from textenv.policies.lstm import LstmPolicy
from textenv.policies.rewriter import GuidedRewriter
from textenv.policies.seq2seq import Seq2SeqPolicy
from textenv.tasks.estimators import Estimator, Readability, Regressor
from textenv.tasks.levels import Levels
from textenv.tasks.styles import Styles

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
