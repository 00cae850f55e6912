"""What the rewards that compare a completion with its own example's references share."""

from abc import abstractmethod
from typing import Any

from textenv.episodes import Episodes
from textenv.errors import require
from textenv.plugins import TerminalReward

COLUMNS = ("reference", "references", "answer", "answers", "solution")
"""Where references are looked for, when no column is named."""


class ReferenceReward(TerminalReward):
    """A score of each completion against the references in its example's `column`: a string, or a list of them.

    The default column is the one of `COLUMNS` that the examples have. A row with no reference is not scored.
    """

    def __init__(self, column: str | None = None) -> None:
        self.column = column

    @abstractmethod
    def compare(self, completion: str, references: list[str]) -> float: ...

    def evaluate(self, episodes: Episodes) -> list[float | None]:
        pairs = zip(episodes.completions, references_of(episodes, self.column), strict=True)
        return [self.compare(text.strip(), references) if references else None for text, references in pairs]


def reference_columns(episodes: Episodes) -> list[str]:
    return [name for name in episodes.column_names if name.casefold() in COLUMNS]


def references_of(episodes: Episodes, column: str | None) -> list[list[str]]:
    found = [column] if column else reference_columns(episodes)
    names = ", ".join(episodes.column_names) or "none"
    require(len(found) == 1, f"say which column has the references, with column=. The examples' are {names}.")
    cells = episodes.column(found[0])
    return [[text for each in (c if isinstance(c, list | tuple) else [c]) if (text := _text(each))] for c in cells]


def rewrites_of(episodes: Episodes, known: dict[str, list[str]]) -> list[list[str]]:
    """Each episode's references among the `known` ones, which are by source as it was given."""
    for source in (sources := episodes.column("source")):
        require(source in known, f"its data has no rewrite of {source[:60]!r}.")
    return [known[source] for source in sources]


def _text(cell: Any) -> str:
    """A whole number may have been read from a table as a float."""
    require(not isinstance(cell, dict | list), f"a reference is a string or a number, not {cell!r:.60}.")
    return "" if cell is None else str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
