"""How much of what a model writes it has merely memorised."""

import re
from collections.abc import Iterable, Sequence

from textenv.data.corpus import letters_and_digits
from textenv.errors import require
from textenv.tokenization.vocabulary import space_characters

_WORD = re.compile(r"[^\W_]+")


def copy_shares(samples: Sequence[str], training: Iterable[str]) -> tuple[float, float]:
    """The shares of `samples` that are copies and near-copies of a training sentence.

    Case, spacing and punctuation are ignored. Two sentences are near-copies if dropping at most one word from each
    makes them the same, so every copy is a near-copy too.
    """
    require(samples, "There are no samples to score.")
    shortened = [_less_one_word(sample) for sample in samples]
    wanted = set[str]().union(*shortened)
    seen, near = set[str](), set[str]()
    for text in training:
        seen.add(letters_and_digits(text))
        near |= _less_one_word(text) & wanted
    copies = sum(letters_and_digits(sample) in seen for sample in samples)
    return copies / len(samples), sum(not near.isdisjoint(keys) for keys in shortened) / len(samples)


def _less_one_word(text: str) -> set[str]:
    """The letters and digits of `text`: whole, and without each word in turn."""
    words = _WORD.findall(space_characters(text.lower()))
    whole, start = "".join(words), 0
    keys = {whole}
    for word in words:
        keys.add(whole[:start] + whole[start + len(word) :])
        start += len(word)
    return keys
