"""Telling whether the files that a trial depends on have changed."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


def data_files(source: str) -> list[Path]:
    """The files of a `data=` argument. A named data set has none."""
    names = dict.fromkeys(name for part in (source, *source.split(",")) for name in (part, part.rpartition("#")[0]))
    paths = [Path(name).expanduser() for name in names if name]
    return [file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])]


def fingerprint(files: Iterable[Path]) -> str:
    """The SHA-256 of each file that exists, joined."""
    digests = []
    for path in filter(Path.is_file, files):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return " ".join(digests)
