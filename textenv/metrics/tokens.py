"""The tokens that n-gram metrics are reported on."""

from collections.abc import Iterable


def tokenize(texts: Iterable[str]) -> list[list[str]]:
    """Lower-cased Penn Treebank tokens, as in Texygen's figures. They do not depend on any run's vocabulary."""
    from nltk.tokenize import NLTKWordTokenizer

    split = NLTKWordTokenizer().tokenize
    return [split(text.lower()) for text in texts]
