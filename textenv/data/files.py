"""The one reader of users' text files."""

import re
import unicodedata
from os import PathLike
from pathlib import Path

from charset_normalizer import from_bytes

from textenv.errors import InputError, require

MAX_LINE_CHARACTERS = 100_000
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_TABLES = {".csv", ".tsv", ".json", ".jsonl"}
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")


def read_lines(path: str | PathLike[str], *, keep_blank: bool = False) -> list[str]:
    """The lines of a text file, in Unicode's composed form, with white space squeezed and control characters dropped.

    Only CR, LF and CRLF end a line. Blank lines are left out unless `keep_blank`.
    """
    path = Path(path)
    require(path.suffix.lower() not in _TABLES, f"{path} is a table. Save its text column as a file of plain lines.")
    try:
        decoded = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS).best()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    require(decoded is not None and "\0" not in str(decoded), f"{path} is not plain text. Save it as UTF-8.")
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", str(decoded)))
    rows = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
    lines = [" ".join(row.split()) for row in rows]
    require(any(lines), f"{path} is empty. It needs one sentence on each line.")
    for number, line in enumerate(lines, start=1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{path}, line {number}, is over {MAX_LINE_CHARACTERS:,} characters. Split it up.")
    return lines if keep_blank else [line for line in lines if line]
