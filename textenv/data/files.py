"""From users' files to clean text."""

import gzip
import re
import unicodedata
import zlib
from os import PathLike
from pathlib import Path

from charset_normalizer import from_bytes

from textenv.errors import InputError, require

MAX_LINE_CHARACTERS = 100_000
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff\ud800-\udfff]")

PathArgument = str | PathLike[str]


def read_text(path: Path) -> str:
    """The whole of a file, gzipped or not, with LF for every line ending. Only CR, LF and CRLF end a line."""
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    decoded = from_bytes(content, cp_isolation=_ENCODINGS).best()
    require(decoded is not None and "\0" not in str(decoded), f"{path} is not plain text. Save it as UTF-8.")
    text = visible(str(decoded)).replace("\r\n", "\n").replace("\r", "\n")
    require(text.strip(), f"{path} is empty. It needs one sentence on each line.")
    return text


def visible(text: str) -> str:
    """Without control characters and colour codes."""
    return text if text.isprintable() else _INVISIBLE.sub("", text)


def cleaned(text: str, path: Path, line: int) -> str:
    """`text` in Unicode's composed form, with white space squeezed."""
    if len(text) > MAX_LINE_CHARACTERS:
        raise InputError(f"{path}, line {line}, is over {MAX_LINE_CHARACTERS:,} characters. Split it up.")
    return " ".join(unicodedata.normalize("NFC", text).split())


def plain_lines(path: Path) -> list[str]:
    """Every line of a file, blank ones too."""
    rows = read_text(path).removesuffix("\n").split("\n")
    return [cleaned(row, path, line) for line, row in enumerate(rows, start=1)]


def name_parts(path: Path) -> tuple[str, str]:
    """A file's stem, and its extension in lower case, less any `.gz`."""
    inner = Path(path.stem) if path.suffix.lower() == ".gz" else path
    return inner.stem, inner.suffix.lower()
