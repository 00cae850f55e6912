"""CSV and TSV files."""

import csv
import io
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from textenv.data.files import name_parts
from textenv.data.header import SEARCHED_ROWS, Header, find_header, under_header
from textenv.data.table import Row, Table
from textenv.errors import InputError, require

_ONE_COLUMN = "\x1f"
_DELIMITERS = (_ONE_COLUMN, ",", "\t", ";", "|")


def read_delimited(path: Path, text: str, known: Collection[str], *, keep_spaces: bool) -> Table:
    """The delimiter is the one that shows the most `known` headings, and then the most columns."""
    lines = text.split("\n", SEARCHED_ROWS + 1)

    def header_by(delimiter: str) -> Header:
        rows = [next(csv.reader([line[:10_000]], delimiter=delimiter), []) for line in lines[: SEARCHED_ROWS + 1]]
        return find_header(rows, known)

    headers = {delimiter: header for delimiter in _DELIMITERS if (header := header_by(delimiter)).width}
    require(headers, f"{path} has no header in its first {SEARCHED_ROWS} lines.")
    by_headings = any(header.matches for header in headers.values())
    delimiter = max(headers, key=lambda each: headers[each].rank if by_headings else (headers[each].width,))
    above = headers[delimiter].row
    text = "\n".join(lines[above:])
    quoted = '"' in text and _is_quoted(path, text, delimiter, above)
    headings, *rows = _rows(
        path,
        text,
        above,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=not keep_spaces or f"{delimiter} " in lines[above],
    )
    return under_header(path, headings, rows, "line")


def _is_quoted(path: Path, text: str, delimiter: str, above: int) -> bool:
    """Whether quotation marks enclose cells. Many TSV files are never quoted; a CSV file with bad quoting is refused.

    The strict reader sees the text without its escaped marks and its spaces, as padding around a cell is no error.
    """
    bare = text.replace('""', "").replace(" ", "")
    try:
        cells = [cell for _, row in _rows(path, bare, above, delimiter=delimiter, strict=True) for cell in row]
    except InputError:
        if delimiter in ("\t", _ONE_COLUMN):
            return False
        raise
    if delimiter not in ("\t", _ONE_COLUMN):
        return True
    if any('"' in cell for cell in cells):
        return False
    has_tabs = delimiter == "\t" or name_parts(path)[1] == ".tsv"
    joins_cells = has_tabs and any("\t" in cell or "\n" in cell for cell in cells)
    return not (joins_cells and len({line.count("\t") for line in text.split("\n") if line}) == 1)


def _rows(path: Path, text: str, above: int, **dialect: Any) -> Iterator[Row]:
    reader, line = csv.reader(io.StringIO(text), **dialect), above + 1
    try:
        for cells in reader:
            yield line, tuple(cells)  # The garbage collector skips tuples of strings.
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}, cannot be read ({error}). Check its quotation marks.") from None
