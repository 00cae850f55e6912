"""The tokens that n-gram metrics are reported on."""

from collections.abc import Iterable

from textenv.tokenization.vocabulary import space_characters


def tokenize(texts: Iterable[str]) -> list[list[str]]:
    """Lower-cased Penn Treebank tokens, as in Texygen's results. They do not depend on any run's vocabulary.

    In Chinese and other scripts without spaces, each character is a token.
    """
    from nltk.tokenize import NLTKWordTokenizer

    split = NLTKWordTokenizer().tokenize
    return [split(space_characters(text.lower())) for text in texts]
