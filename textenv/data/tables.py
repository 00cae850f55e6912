"""The one reader of users' files: plain lines, CSV, TSV and JSON Lines, with columns picked by name."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from textenv.data.files import PathArgument, cleaned, name_parts, plain_lines, read_text, visible
from textenv.errors import InputError, require

HEADINGS = {
    "text": ("text", "sentence", "caption", "review", "prompt", "source", "complex", "original"),
    "source": ("source", "complex", "original"),
    "simple": ("simple", "simplified", "simplification", "reference", "target"),
    "level": ("level", "target level", "simple level", "grade", "difficulty", "cefr"),
    "style": ("style", "label", "sentiment"),
}
"""The headings that each kind of column is known by. The first that a table has is taken."""

_JSON, _DELIMITED = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
_LINES_ABOVE_HEADER = 20
_NO_DELIMITER = "\x1f"

Row = tuple[int, Sequence[str]]
"""The line that a row starts on, and its cells. Those that are kept are tuples, which the garbage collector skips."""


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
        return name_parts(self.path)[1] in _JSON + _DELIMITED

    def __str__(self) -> str:
        return str(self.path.absolute()) + f"#{self.columns}" * bool(self.columns)

    def headings(self, kinds: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """The headings to look for. A name with no `kind=` is that of the first kind."""
        given = {kind or kinds[0]: name for kind, _, name in (c.rpartition("=") for c in self.columns.split(",") if c)}
        require(given.keys() <= set(kinds), f"In {self}, the columns that can be named are {', '.join(kinds)}.")
        return {kind: (_heading(given[kind]),) if kind in given else HEADINGS[kind] for kind in kinds}


def read_lines(path: PathArgument, *, keep_blank: bool = False) -> list[str]:
    """The lines of a text file, or a table's text column. Blank ones are left out unless `keep_blank`."""
    file = File.of(path)
    lines = [text for _, (text,) in read_table(file, ["text"])] if file.is_table else plain_lines(file.path)
    require(any(lines), f"{file.path} has no text in it.")
    return lines if keep_blank else [line for line in lines if line]


def read_aligned(paths: Sequence[PathArgument]) -> list[list[str]]:
    """The lines of files that go together line by line. A blank line keeps its place; those at the end do not count."""
    files = [read_lines(path, keep_blank=True) for path in paths]
    count = max(max(number for number, line in enumerate(lines, start=1) if line) for lines in files)
    fullest = next(path for path, lines in zip(paths, files, strict=True) if any(lines[count - 1 :]))
    for path, lines in zip(paths, files, strict=True):
        require(len(lines) >= count, f"{path} has {len(lines)} lines and {fullest} has {count}. They must be equal.")
    return [lines[:count] for lines in files]


def read_table(file: File, required: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """Each row's cells, for kinds of column in `HEADINGS`. Those of a missing optional column are empty."""
    path, wanted = file.path, file.headings([*required, *optional])
    require(file.is_table, f"{path} is not a table. Give a CSV, TSV or JSON Lines file with {', '.join(required)}.")
    text = read_text(path)
    header, rows = _records(path, text) if name_parts(path)[1] in _JSON else _delimited(path, text, wanted.values())
    places = []
    for kind, names in wanted.items():
        found = next((name for name in names if name in header), None)
        if not found and (kind in required or names != HEADINGS[kind]):
            raise InputError(f"{path} has {_lacking(kind, names, header, path)}")
        require(header.count(found or "\n") < 2, f"{path} has two columns headed {found!r}. Rename one.")
        places.append(header.index(found) if found else None)
    table: list[Row] = []
    for line, cells in rows:
        if "".join(cells[len(header) :]).strip():
            raise InputError(
                f"{path}, line {line}, has {len(cells)} cells under {len(header)} headings. Quote its text."
            )
        picked = [_cell(cells[i], path, line) if i is not None and i < len(cells) else "" for i in places]
        table.append((line, tuple(picked)))
    return table


def _lacking(kind: str, names: Sequence[str], header: list[str], path: Path) -> str:
    among = repr(", ".join(header)[:200])
    if names == HEADINGS[kind]:
        return f"no {kind} column among {among}. Rename one to {names[0]!r}, or pick one: {path.name}#{kind}=HEADING"
    close = get_close_matches(names[0], header, 1)
    return f"no column {names[0]!r} among {among}." + (f" Did you mean {close[0]!r}?" if close else "")


def _cell(value: object, path: Path, line: int) -> str:
    if isinstance(value, list | dict):
        raise InputError(f"{path}, line {line}, has a list or an object for a cell. Give each value a row of its own.")
    return "" if value is None else cleaned(visible(str(value)), path, line)


def _heading(cell: str) -> str:
    return " ".join(cell.casefold().replace("_", " ").replace("-", " ").split())


def _records(path: Path, text: str) -> tuple[list[str], Iterable[tuple[int, Sequence[Any]]]]:
    """JSON objects, one on each line or all in one list."""
    whole, records = text.lstrip().startswith("["), []
    for line, source in enumerate([text] if whole else text.rstrip().split("\n"), start=1):
        try:
            parsed = json.loads(source.rstrip() or "{}", strict=False)
            records += [
                {_heading(key): value for key, value in each.items()} for each in (parsed if whole else [parsed])
            ]
        except (ValueError, AttributeError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            raise InputError(f"{path}, line {line}, is not a JSON object. Put one whole object on each line.") from None
    header = list(dict.fromkeys(key for record in records for key in record))
    return header, enumerate(([record.get(key) for key in header] for record in records), start=1)


def _delimited(path: Path, text: str, wanted: Iterable[Sequence[str]]) -> tuple[list[str], Iterable[Row]]:
    """The header is the first line with the most wanted headings, under whichever delimiter shows them."""
    lines = text.split("\n", _LINES_ABOVE_HEADER)
    candidates = [
        (number, delimiter, [_heading(cell) for cell in next(csv.reader([line[:10_000]], delimiter=delimiter))])
        for number, line in enumerate(lines[:_LINES_ABOVE_HEADER], start=1)
        for delimiter in (_NO_DELIMITER, ",", "\t", ";", "|")
        if line.strip()
    ]
    require(candidates, f"{path} has no header in its first {_LINES_ABOVE_HEADER} lines.")
    kinds = [set(names) for names in wanted]
    number, delimiter, header = max(
        candidates, key=lambda each: (sum(not names.isdisjoint(each[2]) for names in kinds), -each[0], len(each[2]))
    )
    return header, _rows(path, "\n".join(lines[number:]), delimiter, number)


def _rows(path: Path, text: str, delimiter: str, above: int) -> Iterator[Row]:
    """Many TSV files are never quoted. One is taken to be if any quotation mark stands outside a well-quoted cell."""
    never_quoted = {"\t": "\t", _NO_DELIMITER: "\n" * (name_parts(path)[1] == ".tsv")}.get(delimiter, "")
    cell = rf'(?<![^{delimiter}\n]) *("(?:[^"{never_quoted}]|"")*+") *(?![^{delimiter}\n])'
    unquoted = delimiter in ("\t", _NO_DELIMITER) and '"' in re.sub(cell, "", text)
    text = text if unquoted else re.sub(cell, r"\1", text)
    quoting: Any = csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for cells in reader:
            yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}, cannot be read ({error}). Check its quotation marks.") from None
