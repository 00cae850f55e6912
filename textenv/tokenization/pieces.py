"""The text that each token adds, for code that follows words through a stream of tokens."""

from functools import lru_cache

from textenv.tokenization.vocabulary import Vocabulary


@lru_cache(maxsize=8)
def token_pieces(vocabulary: Vocabulary) -> list[str]:
    """Each token as it reads after a word, with any space before it. Special tokens and the end token are empty."""
    word = vocabulary.encode("a")
    before, special = len(vocabulary.decode(word)), set(vocabulary.special_ids)
    return ["" if token in special else vocabulary.decode([*word, token])[before:] for token in range(len(vocabulary))]
