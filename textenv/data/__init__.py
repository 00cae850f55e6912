"""Corpora: the built-in grammar, the named public sets and users' own files."""

from textenv.data.corpus import Corpus, Example
from textenv.data.examples import load_levels, load_pairs, load_styles
from textenv.data.frames import as_rows
from textenv.data.loading import GRAMMAR, Data, load_corpus, load_texts
from textenv.data.tables import read_aligned, read_lines, read_rows

__all__ = [
    "GRAMMAR",
    "Corpus",
    "Data",
    "Example",
    "as_rows",
    "load_corpus",
    "load_levels",
    "load_pairs",
    "load_styles",
    "load_texts",
    "read_aligned",
    "read_lines",
    "read_rows",
]
