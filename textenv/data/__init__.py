"""Corpora: the built-in grammar, the named public sets and users' own files."""

from textenv.data.corpus import Corpus
from textenv.data.files import read_lines
from textenv.data.loading import GRAMMAR, Data, load_corpus, load_texts

__all__ = ["GRAMMAR", "Corpus", "Data", "load_corpus", "load_texts", "read_lines"]
