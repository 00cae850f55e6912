"""Splitting a paragraph into sentences."""

from itertools import pairwise

import sentencex


def split_sentences(text: str) -> list[str]:
    """The sentences of `text` under English rules, each with the white space after it. Joined, they are `text`."""
    starts = [each["start_index"] for each in sentencex.get_sentence_boundaries("en", text) if each["text"].strip()]
    cuts = [0, *starts[1:], len(text)]
    return [text[start:end] for start, end in pairwise(cuts)] if starts else []
