"""Metrics of quality, diversity and memorisation. Held-out likelihood is `Policy.held_out_nll`."""

from textenv.metrics.copies import copy_shares
from textenv.metrics.edits import sari, sari_parts
from textenv.metrics.levels import level_errors
from textenv.metrics.ngrams import distinct
from textenv.metrics.overlap import References, bleu, self_bleu
from textenv.metrics.tokens import tokenize

__all__ = [
    "References",
    "bleu",
    "copy_shares",
    "distinct",
    "level_errors",
    "sari",
    "sari_parts",
    "self_bleu",
    "tokenize",
]
