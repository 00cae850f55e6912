"""A file of any supported format as a `Table`."""

import io
import json
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

from textenv.data.delimited import read_delimited
from textenv.data.files import check_unpacked_size, logger, name_parts, read_bytes, read_text
from textenv.data.header import find_header, under_header
from textenv.data.table import Row, Table
from textenv.errors import InputError, require

_JSON = (".jsonl", ".ndjson", ".json")
TABLE_EXTENSIONS = (".csv", ".tsv", *_JSON, ".xlsx", ".parquet")


def open_table(path: Path, known: Collection[str], sheet: str | None, *, verbatim: bool = False) -> Table:
    """Read a table by its extension. An unknown extension is taken for delimited text.

    Args:
        path: The file, which may be gzipped.
        known: Normalized headings, by which a header is found below a title.
        sheet: The worksheet of an Excel file.
        verbatim: Keep control characters, and the spaces that a cell begins with.
    """
    extension = name_parts(path)[1]
    require(sheet is None or extension == ".xlsx", f"{path} has no sheets. Leave out sheet={sheet}.")
    if extension == ".xlsx":
        return _excel(path, known, sheet)
    if extension == ".parquet":
        return _parquet(path)
    text = read_text(path, verbatim=verbatim)
    return _json(path, text) if extension in _JSON else read_delimited(path, text, known, keep_spaces=verbatim)


def _json(path: Path, text: str) -> Table:
    """JSON objects, one on each line or all in one list."""
    whole, records = text.lstrip().startswith("["), []
    for line, source in enumerate([text] if whole else text.rstrip().split("\n"), start=1):
        try:
            parsed = json.loads(source.rstrip() or "{}", strict=False)
            records += [dict(each.items()) for each in (parsed if whole else [parsed])]
        except (ValueError, AttributeError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            raise InputError(f"{path}, line {line}, is not a JSON object. Put one whole object on each line.") from None
    return Table.of_records(path, enumerate(records, start=1), "item" if whole else "line")


def _parquet(path: Path) -> Table:
    import pyarrow  # type: ignore[import-untyped]
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(io.BytesIO(read_bytes(path)))
        check_unpacked_size(path, sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        size, rows = 0, list[Any]()
        for batch in file.iter_batches(1024):
            check_unpacked_size(path, size := size + batch.nbytes)  # The metadata counts a repeated value once.
            rows += zip(*(column.to_pylist() for column in batch.columns), strict=True)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None
    return Table(path, file.schema_arrow.names, list(enumerate(rows, start=1)), "row")


def _excel(path: Path, known: Collection[str], sheet: str | None) -> Table:
    """The sheet that is named, or the only one with cells, or the only one with known headings."""
    from python_calamine import CalamineError, CalamineWorkbook

    content = read_bytes(path)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [name for name in book.sheet_names if sheet is None or name.casefold() == sheet.casefold()]
        require(names, f"{path} has no sheet {sheet!r}. It has {', '.join(book.sheet_names)}.")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in names
        }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as an Excel workbook ({error}). Save it again, or as CSV.") from None
    headers = {name: header for name, cells in sheets.items() if (header := find_header(cells, known)).width}
    require(headers, f"{path} is empty. It needs a header, and rows under it.")
    name, *others = [name for name, header in headers.items() if header.matches] or headers
    require(not others, f"{path} has the sheets {', '.join(headers)}. Pick one, as in {path.name}#sheet={name}")
    if len(book.sheet_names) > 1:
        logger.info("%s: reading the sheet %r.", path, name)
    rows: list[Row] = [(number, tuple(map(_as_shown, cells))) for number, cells in enumerate(sheets[name], start=1)]
    headings, *rows = rows[headers[name].row :]
    return under_header(path, headings, rows, "row")


def _as_shown(cell: object) -> object:
    """Excel stores whole numbers as floats."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
