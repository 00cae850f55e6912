"""The download cache."""

import os
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from textenv.errors import InputError, require


@dataclass(frozen=True)
class RemoteFile:
    """A public file: its place in the cache, its address and, where it is known, its SHA-256."""

    name: str
    url: str
    sha256: str | None

    def fetch(self) -> Path:
        """The cached file, downloaded first if it is not there. The cache is `$TEXTENV_DATA`, or the user's own."""
        import pooch

        path = Path(os.environ.get("TEXTENV_DATA") or pooch.os_cache("textenv")).expanduser() / self.name
        if self.sha256 is None:
            pooch.get_logger().warning("%s has no known checksum: only its address pins it.", self.name)
        if path.exists():
            intact = self.sha256 in (None, pooch.file_hash(str(path)))
            require(intact, f"{path} does not match its checksum. Delete it, or replace it with {self.url}")
            return path
        try:
            pooch.retrieve(self.url, self.sha256, fname=path.name, path=path.parent)
        except OSError as error:
            cause = type(error).__name__
            raise InputError(f"Could not download {self.url} ({cause}). Fetch it and save it as {path}") from error
        except ValueError as error:
            raise InputError(f"{self.url} did not match its checksum. Save a good copy as {path}") from error
        return path


_REGISTRY = files("textenv.data").joinpath("public_files.txt").read_text("utf-8")
FILES = {
    name: RemoteFile(name, url, None if sha256 == "-" else sha256)
    for name, sha256, url in map(str.split, _REGISTRY.splitlines())
}
