"""Finding the header of a CSV file or a worksheet, which may be below a title."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from textenv.data.files import logger
from textenv.data.table import Row, Table, is_blank, normalized
from textenv.errors import InputError

SEARCHED_ROWS = 20
_MOST_TITLE_ROWS = 5


class Header(NamedTuple):
    """A row that could be the header: how many known headings it has, its index, and its number of filled cells."""

    matches: int
    row: int
    width: int

    @property
    def rank(self) -> tuple[int, int, int]:
        return self.matches, -self.row, self.width


def find_header(rows: Sequence[Sequence[Any]], known: Collection[str]) -> Header:
    """The row with the most `known` headings, of those that have only a title above them; or else the first row.

    A title is narrower than the table, or is a few lines with a blank one below. Rows of data are neither, so a cell
    that happens to be a known heading does not make its row the header.
    """
    rows = rows[: SEARCHED_ROWS + 1]
    widths = [sum(not is_blank(cell) for cell in row) for row in rows]
    candidates: list[Header] = []
    for index, width in enumerate(widths[:SEARCHED_ROWS]):
        above = [each for each in widths[:index] if each]
        below = next((each for each in widths[index + 1 :] if each), width)
        narrow = max(above, default=0) < min(width, below)
        set_apart = len(above) <= _MOST_TITLE_ROWS and not widths[index - 1] and all(widths[index + 1 : index + 2])
        if width and (narrow or set_apart):
            matches = len({name for name in map(normalized, rows[index]) if name in known})
            padded_title = width == 1 < below - 1 and len(rows[index]) > 1
            if above and narrow and set_apart and width == below and not any(each.matches for each in candidates):
                candidates.clear()  # The first row was a title.
            if matches or not (candidates or padded_title):
                candidates.append(Header(matches, index, width))
    return max(candidates, key=lambda header: header.rank, default=Header(0, 0, 0))


def under_header(path: Path, header: Row, rows: Sequence[Row], unit: str) -> Table:
    """A table in which short rows are filled up with empty cells, and long ones are refused."""
    number, headings = header
    if number > 1:
        logger.info("%s: the header is on %s %d, and what is above it is not read.", path, unit, number)
    width, fitted = len(headings), list[Row]()
    closing_fence = bool(rows) and tuple(rows[-1][1]) == ("```",)  # Of a table that was copied from Markdown.
    for number, cells in rows[: len(rows) - closing_fence]:
        if not all(map(is_blank, cells[width:])):
            raise InputError(
                f"{path}, {unit} {number}, has {len(cells)} cells under {width} headings. "
                "Quote its text, and check that the file begins with its headings."
            )
        fitted.append((number, (*cells[:width], *[""] * (width - len(cells)))))
    return Table(path, list(map(str, headings)), fitted, unit)
