"""Tables that are passed as Python objects."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from textenv.data.table import Table
from textenv.errors import InputError, require


def as_rows(table: Any) -> list[dict[str, Any]]:
    """A dict for each row of a pandas DataFrame, a `datasets.Dataset` or a list of dicts. A missing value is None."""
    if hasattr(table, "columns") and hasattr(table, "notna"):
        require(table.columns.is_unique, "The DataFrame has two columns with the same name. Rename one.")
        table = table.astype(object).where(table.notna(), None).to_dict("records")
    expected = f"Expected a DataFrame, a Dataset or a list of dicts, not {type(table).__name__}."
    require(isinstance(table, Iterable) and not isinstance(table, str | Mapping), expected)
    rows = list(table)
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise InputError(f"Item {index} is {row!r:.60}, not a dict of columns.")
    return [{str(key): _plain(value) for key, value in row.items()} for row in rows]


def is_table(data: Any) -> bool:
    """Whether `data` is something that `as_rows` takes."""
    if isinstance(data, list | tuple):
        return bool(data) and all(isinstance(item, Mapping) for item in data)
    return not isinstance(data, Mapping) and (hasattr(data, "columns") or hasattr(data, "column_names"))


def as_table(data: Any) -> Table:
    return Table.of_records(None, enumerate(as_rows(data)), "item")


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
