"""The one reader of users' files: plain lines, or a table's columns."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from textenv.data.columns import HEADINGS, KNOWN_HEADINGS, find_columns, find_named
from textenv.data.files import PathArgument, cleaned, logger, name_parts, read_text, visible
from textenv.data.formats import TABLE_EXTENSIONS, open_table
from textenv.data.table import ABSENT, Row, Table, is_blank, normalized
from textenv.errors import InputError, require


@dataclass(frozen=True)
class File:
    """A path, and any columns that were named after it, as in `reviews.csv#text=body,style=stars`."""

    path: Path
    columns: str = ""

    @classmethod
    def of(cls, argument: PathArgument) -> Self:
        path, _, columns = str(argument).rpartition("#")
        if not path or Path(argument).expanduser().exists():
            path, columns = str(argument), ""
        return cls(Path(path).expanduser(), columns)

    @property
    def is_table(self) -> bool:
        """By its extension, or because a column was named."""
        return bool(self.columns) or name_parts(self.path)[1] in TABLE_EXTENSIONS

    def __str__(self) -> str:
        return str(self.path.absolute()) + f"#{self.columns}" * bool(self.columns)

    def named(self, default: str) -> dict[str, str]:
        """The heading that was given for each kind of column. One with no `kind=` is that of the `default` kind."""
        parts = (part.rpartition("=") for part in self.columns.split(",") if part)
        return {kind.strip() or default: heading for kind, _, heading in parts}

    def table(self, default: str, *, verbatim: bool = False) -> tuple[Table, dict[str, str]]:
        """The table, and the columns that were named."""
        named = self.named(default)
        sheet = named.pop("sheet", None)
        known = KNOWN_HEADINGS | set(map(normalized, named.values()))
        return open_table(self.path, known, sheet, verbatim=verbatim), named


def read_lines(path: PathArgument, *, keep_blank: bool = False) -> list[str]:
    """The lines of a text file, or a table's text column. Blank ones are left out unless `keep_blank`."""
    file = File.of(path)
    if file.is_table or _has_header(text := read_text(file.path)):
        lines = [cell for _, (cell,) in read_table(file, ["text"], keep_blank=keep_blank)[1]]
    else:
        lines = [cleaned(row, file.path, n) for n, row in enumerate(text.removesuffix("\n").split("\n"), start=1)]
    require(any(lines), f"{file.path} has no text in it.")
    return lines if keep_blank else [line for line in lines if line]


def read_rows(path: PathArgument, default: str = "prompt") -> list[dict[str, Any]]:
    """Every row of a table but the blank ones, as a dict from each heading, without spaces around it, to its cell.

    Cells keep their white space and line breaks. Those of CSV and TSV files are strings, and those of other formats
    keep their types. A key that a JSON object lacks is None. `FILE#prompt=HEADING` renames a column to `prompt`, and
    `FILE#HEADING` to `default`.
    """
    table, named = _opened(File.of(path), default, verbatim=True)
    renamed = {find_named(table, heading): name for name, heading in named.items()}
    header = {
        place: renamed.get(place, heading.strip())
        for place, heading in enumerate(table.header)
        if heading.strip() or not all(is_blank(cells[place]) for _, cells in table.rows)
    }
    names = list(header.values())
    for name in names:
        require(names.count(name) == 1, f"{table.name} would have two columns headed {name!r}. Rename one.")
    rows = [
        {name: None if cells[place] is ABSENT else cells[place] for place, name in header.items()}
        for _, cells in table.rows
        if not all(map(is_blank, cells))
    ]
    require(rows, f"{table.name} has no rows under its header.")
    logger.info("%s: read the columns %s.", table.name, ", ".join(map(repr, names)))
    return rows


def read_aligned(paths: Sequence[PathArgument]) -> list[list[str]]:
    """The lines of files that go together line by line. A blank line keeps its place; those at the end do not count."""
    files = [read_lines(path, keep_blank=True) for path in paths]
    count = max(max(number for number, line in enumerate(lines, start=1) if line) for lines in files)
    fullest = next(path for path, lines in zip(paths, files, strict=True) if any(lines[count - 1 :]))
    for path, lines in zip(paths, files, strict=True):
        require(len(lines) >= count, f"{path} has {len(lines)} lines and {fullest} has {count}. They must be equal.")
    return [lines[:count] for lines in files]


def read_table(
    file: File, required: Sequence[str], optional: Sequence[str] = (), *, keep_blank: bool = False
) -> tuple[Table, list[Row]]:
    """A file's table, and what `pick_columns` takes from it, as clean text."""
    table, named = _opened(file, required[0])
    kinds = [*required, *optional]
    require(named.keys() <= set(kinds), f"In {file}, the columns that can be named are {', '.join(kinds)}.")
    rows = pick_columns(table, required, optional, named, keep_blank=keep_blank)
    return table, [(line, tuple(cleaned(visible(cell), file.path, line) for cell in cells)) for line, cells in rows]


def pick_columns(
    table: Table,
    required: Sequence[str],
    optional: Sequence[str] = (),
    named: Mapping[str, str] | None = None,
    *,
    keep_blank: bool = False,
) -> list[Row]:
    """Each row's cells as strings, for kinds of column in `HEADINGS`. Those of a missing optional column are empty."""
    found = find_columns(table, required, optional, named or {})
    logger.info("%s: read %s.", table.name, ", ".join(f"{kind} from {table.header[i]!r}" for kind, i in found.items()))
    places, rows, empty = [found.get(kind) for kind in (*required, *optional)], list[Row](), []
    for number, cells in table.rows:
        picked = tuple("" if place is None else _text(cells[place], table, number) for place in places)
        if not (filled := any(map(str.strip, picked))) and not all(map(is_blank, cells)):
            if cells[found[required[0]]] is ABSENT:
                key = table.header[found[required[0]]]
                raise InputError(f"{table.where(number)} has no {key!r}. Give every object the same keys.")
            empty.append(number)
        if filled or keep_blank:
            rows.append((number, picked))
    if empty and not keep_blank:
        lack = f"{len(empty):,} row(s) have no {required[0]} (the first is {table.where(empty[0])})"
        require(len(empty) <= len(rows), f"{lack}, which is most of them. Delete them, or pick another column.")
        warnings.warn(f"{lack}, and are left out.", stacklevel=2)
    return rows


def _opened(file: File, default: str, *, verbatim: bool = False) -> tuple[Table, dict[str, str]]:
    require(
        file.is_table or _has_header(read_text(file.path)),
        f"{file.path} is not a table. Give a CSV, TSV, JSON Lines, Excel or Parquet file with headings.",
    )
    return file.table(default, verbatim=verbatim)


def _has_header(text: str) -> bool:
    """Whether a text file begins with short, tab-separated headings, one of which is that of a column of sentences."""
    cells = [normalized(cell) for cell in text[:10_000].lstrip().partition("\n")[0].rstrip().split("\t")]
    short = all(len(cell.split()) <= 3 for cell in cells)
    return len(cells) > 1 and short and not set(cells).isdisjoint(HEADINGS["text"] + HEADINGS["source"])


def _text(cell: object, table: Table, number: int) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list | dict | bytes):
        raise InputError(f"{table.where(number)}, has a list or an object for a cell. Give each value its own row.")
    return "" if is_blank(cell) or (isinstance(cell, float) and math.isnan(cell)) else str(cell)
