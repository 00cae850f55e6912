"""Headings and rows, whatever format they came in."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

Row = tuple[int, Sequence[Any]]
"""The line or row number that a row starts on, and its cells."""

ABSENT: Any = object()
"""The cell of a record that lacks the column's key."""


@dataclass(frozen=True)
class Table:
    """A table with its cells as they were written.

    Attributes:
        path: Its file, or None if it was passed as an object.
        header: The headings, as written.
        rows: Each has a cell under every heading.
        unit: What a row's number counts, for error messages.
    """

    path: Path | None
    header: list[str]
    rows: list[Row]
    unit: str = "line"

    @classmethod
    def of_records(cls, path: Path | None, records: Iterable[tuple[int, Mapping[Any, Any]]], unit: str) -> Self:
        """From numbered dicts. The headings are all of their keys."""
        records = list(records)
        keys = list(dict.fromkeys(key for _, record in records for key in record))
        rows: list[Row] = [(number, tuple(record.get(key, ABSENT) for key in keys)) for number, record in records]
        return cls(path, list(map(str, keys)), rows, unit)

    @property
    def name(self) -> str:
        return str(self.path or "`data`")

    def where(self, number: int) -> str:
        return f"{self.path}, {self.unit} {number}" if self.path else f"Item {number} of `data`"

    def how_to_pick(self, kind: str) -> str:
        if self.path:
            return f"Pick one, as in {self.path.name}#{kind}=HEADING, or rename the columns."
        return f"Name the right one {kind!r}, and drop any other that could pass for it."

    def has_words(self, column: int) -> bool:
        return any(isinstance(cells[column], str) and any(map(str.isalpha, cells[column])) for _, cells in self.rows)


def normalized(heading: object) -> str:
    """A heading in lower case, with spaces for underscores and hyphens."""
    return " ".join(str(heading).casefold().replace("_", " ").replace("-", " ").split())


def is_blank(cell: object) -> bool:
    return cell is None or cell is ABSENT or (isinstance(cell, str) and not cell.strip())
