"""From users' files to clean text."""

import gzip
import logging
import re
import unicodedata
import zlib
from os import PathLike
from pathlib import Path

from charset_normalizer import from_bytes

from textenv.errors import InputError, require

MAX_LINE_CHARACTERS = 100_000
MAX_UNPACKED_BYTES = 500_000_000
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff\ud800-\udfff]")

PathArgument = str | PathLike[str]

logger = logging.getLogger("textenv")


def read_bytes(path: Path) -> bytes:
    """The whole of a file, unpacked if it is gzipped."""
    try:
        if path.suffix.lower() != ".gz":
            return path.read_bytes()
        with gzip.open(path) as file:
            size = 0
            while chunk := file.read(1 << 20):  # Measure it first, so that a refusal costs no memory.
                check_unpacked_size(path, size := size + len(chunk))
            file.seek(0)
            return file.read()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def check_unpacked_size(path: Path, size: int) -> None:
    limit = f"{MAX_UNPACKED_BYTES // 10**6} MB, the limit for a compressed file"
    require(size <= MAX_UNPACKED_BYTES, f"{path} unpacks to over {limit}. Use a part of it, or save it as plain text.")


def read_text(path: Path, *, verbatim: bool = False) -> str:
    """A file's text, with LF for each CR, LF and CRLF. Control characters are dropped unless `verbatim`."""
    decoded = from_bytes(read_bytes(path), cp_isolation=_ENCODINGS).best()
    if decoded is None or "\0" in str(decoded):
        raise InputError(f"{path} is not plain text. Save it as UTF-8.")
    if decoded.encoding == "cp1252":
        logger.info("%s is not Unicode, and is read as Windows-1252. If that is wrong, save it as UTF-8.", path)
    text = str(decoded).removeprefix("\ufeff") if verbatim else visible(str(decoded))
    require(text.strip(), f"{path} is empty. It needs one sentence on each line.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def visible(text: str) -> str:
    """Without control characters and colour codes."""
    return text if text.isprintable() else _INVISIBLE.sub("", text)


def cleaned(text: str, path: Path, line: int) -> str:
    """`text` in Unicode's composed form, with white space squeezed."""
    if len(text) > MAX_LINE_CHARACTERS:
        raise InputError(f"{path}, line {line}, is over {MAX_LINE_CHARACTERS:,} characters. Split it up.")
    return " ".join(unicodedata.normalize("NFC", text).split())


def name_parts(path: Path) -> tuple[str, str]:
    """A file's stem, and its extension in lower case, less any `.gz`."""
    inner = Path(path.stem) if path.suffix.lower() == ".gz" else path
    return inner.stem, inner.suffix.lower()
