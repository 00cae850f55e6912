"""The numbers and names in a text."""

import re

NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
LETTERS = re.compile(r"[^\W\d_]+")
BEFORE_SENTENCE = re.compile(r"""(?:^|[.!?:]["'”’)]*\s|\s["“‘]|^["'“‘(])[\s"'“‘(]*$""")
"""Matches the text before a word that has a capital only because it begins a sentence or a quotation."""


def new_numbers(source: str, text: str) -> set[str]:
    """The numbers that `text` writes in digits and `source` does not."""
    return set(NUMBER.findall(text)) - set(NUMBER.findall(source))


def new_names(source: str, text: str) -> set[str]:
    """The capitalised words inside the sentences of `text` that `source` lacks in any letter case."""
    known = {"i", *LETTERS.findall(source.lower())}
    new = (word for word in LETTERS.finditer(text) if word[0][0].isupper() and word[0].lower() not in known)
    return {word[0] for word in new if not BEFORE_SENTENCE.search(text[: word.start()])}
