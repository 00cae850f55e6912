"""What a `prompts=` or a `sources=` argument means."""

import os
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

import numpy as np

from textenv.data.columns import find_columns
from textenv.data.corpus import Corpus
from textenv.data.frames import as_rows, is_table
from textenv.data.loading import Data, load
from textenv.data.named_steering import PROMPT_SETS
from textenv.data.table import Table
from textenv.data.tables import File, read_lines, read_rows
from textenv.errors import InputError, require

Row = dict[str, Any]


def load_prompts(data: Data) -> Corpus[Row]:
    """Rows with a `prompt`, in three splits: from a file, a folder of them, or what `to_rows` takes."""
    return load(data, PROMPT_SETS, lambda file: load_rows(str(file), "prompt"), lambda items: to_rows(items, "prompt"))


def load_rows(given: Any, column: str, split: str = "train") -> list[Row]:
    """Examples that each have a text under `column`: a named set's `split`, a file, or what `to_rows` takes."""
    if column == "prompt" and isinstance(given, str) and given in PROMPT_SETS:
        return PROMPT_SETS[given]().split(split)
    if not isinstance(given, str | PathLike):
        return to_rows(given, column)
    file = File.of(given)
    found = os.path.exists(file.path)  # noqa: PTH110 (pathlib raises on a long sentence)
    require(found, f"{column}s= is a list or a file, and there is no file {str(given)[:80]!r}.")
    if not file.is_table:
        return to_rows(read_lines(given), column)
    rows = read_rows(given, column)
    if column not in rows[0]:
        table = Table.of_records(file.path, enumerate(rows, start=1), "row")
        heading = table.header[find_columns(table, ["text"], [], {})["text"]]
        rows = [{column: row[heading]} | row for row in rows]
    return to_rows(rows, column)


def to_rows(items: Any, column: str) -> list[Row]:
    """From a DataFrame, a Dataset, or a list of strings, of message lists or of dicts. One alone is a list of one."""
    if isinstance(items, str | Mapping) or is_conversation(items):
        items = [items]
    require(isinstance(items, Iterable), f"Expected a list or a table of {column}s, not {items!r:.60}.")
    items = as_rows(items) if is_table(items) else items.tolist() if isinstance(items, np.ndarray) else items
    rows = [dict(item) if isinstance(item, Mapping) else {column: item} for item in items]
    for index, row in enumerate(rows):
        if row.get(column) is None:
            require(column not in row, f"Example {index} has no {column}. Fill it in, or take the example out.")
            raise InputError(
                f"Example {index} has no {column}. Its columns are {', '.join(row)}: rename one to {column!r}."
            )
        if isinstance(row[column], int | float):  # A spreadsheet's cell.
            row[column] = str(row[column])
    return rows


def is_conversation(prompt: object) -> bool:
    """Whether `prompt` is a list of chat messages."""
    return (
        isinstance(prompt, list)
        and bool(prompt)
        and all(isinstance(m, Mapping) and {"role", "content"} <= m.keys() for m in prompt)
    )
