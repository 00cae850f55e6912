"""Policies: distributions over the next token, and the loop that generates text from them."""

from textenv.policies.base import Policy
from textenv.policies.causal import CausalPolicy
from textenv.policies.gated import GatedPolicy
from textenv.policies.guided import GuidedPolicy
from textenv.policies.lstm import LstmPolicy
from textenv.policies.rewriter import GuidedRewriter
from textenv.policies.seq2seq import Seq2SeqPolicy
from textenv.policies.style_rewriter import StyleRewriter

__all__ = [
    "CausalPolicy",
    "GatedPolicy",
    "GuidedPolicy",
    "GuidedRewriter",
    "LstmPolicy",
    "Policy",
    "Seq2SeqPolicy",
    "StyleRewriter",
]
