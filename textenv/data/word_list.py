"""The level at which a reader knows each word."""

import csv
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Self

from textenv.data.download import FILES
from textenv.data.files import PathArgument, read_text
from textenv.data.inflections import inflections
from textenv.data.levels import parse_level
from textenv.data.tables import File, read_table
from textenv.errors import require

CEFR_J = "cefr-j"
WORD = re.compile(r"(?<![^\W_])(?<![^\W_]['’])[^\W\d_]+")
"""A run of letters, other than the ending in `it's` or `1960s`."""
_BEFORE_NOT = ["aren", "couldn", "didn", "doesn", "don", "hadn", "hasn", "haven", "isn", "shouldn", "wasn", "weren"]
_BEFORE_NOT += ["won", "wouldn"]


class WordList:
    """Words in lower case, with their levels. Capitalised words count as names, which a reader of any level can read.

    Attributes:
        levels: The level of each form of each word.
        unlisted: The level of any other word: one above the highest.
    """

    def __init__(self, levels: Mapping[str, float]) -> None:
        require(levels, "The word list has no words.")
        self.levels, self.unlisted = dict(levels), max(levels.values()) + 1

    @classmethod
    def inflected(cls, entries: Iterable[tuple[str, float, str]]) -> Self:
        """From each headword, its level and its part of speech or "". A form takes the lowest level that it has."""
        levels: dict[str, float] = {}
        for headword, level, part_of_speech in sorted(entries, key=lambda entry: entry[1]):
            if WORD.fullmatch(word := headword.lower()):
                levels |= {f: level for f in sorted({word, *inflections(word, part_of_speech)}) if f not in levels}
        return cls(levels | dict.fromkeys(_BEFORE_NOT, levels["not"]) if "not" in levels else levels)

    def level(self, word: str) -> float:
        return self.levels.get(word, self.unlisted) if word[:1].islower() else -float("inf")

    def hard_words(self, text: str, target: float) -> list[re.Match[str]]:
        """Where `text` has a word above `target`."""
        return [word for word in WORD.finditer(text) if self.level(word[0]) > target]


Words = WordList | Mapping[str, float | str] | PathArgument
"""`"cefr-j"`, a table with the columns `word` and `level`, or a dict from words to levels."""


def load_words(words: Words) -> WordList:
    """The list that `words` names, with the English inflections of its words."""
    if isinstance(words, WordList):
        return words
    if isinstance(words, Mapping):
        return WordList.inflected((word, parse_level(level, word), "") for word, level in words.items())
    if words == CEFR_J:
        return _cefr_j()
    file = File.of(words)
    require(file.path.is_file(), f"{file.path} is not a file or a word list ({CEFR_J}).")
    table, rows = read_table(file, ["word", "level"])
    return WordList.inflected((word, parse_level(level, table.where(line)), "") for line, (word, level) in rows)


@cache
def _cefr_j() -> WordList:
    """The CEFR-J vocabulary profile for A1 to B2, and Octanove's for C1 and C2."""
    files = (FILES[name].fetch() for name in FILES if name.startswith(f"{CEFR_J}/"))
    rows = (row for file in files for row in csv.DictReader(read_text(file).splitlines()))
    return WordList.inflected(
        (spelling, parse_level(row["CEFR"], CEFR_J), row["pos"].rpartition("-")[2])
        for row in rows
        for spelling in row["headword"].split("/")
    )
