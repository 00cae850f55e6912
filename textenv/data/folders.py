"""Which files of a folder are its splits, or its styles."""

import re
from pathlib import Path

from textenv.data.files import logger, name_parts
from textenv.data.tables import File
from textenv.errors import require

_SPLIT_WORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing"),
}
_NOT_DATA = frozenset({"readme", "license", "licence", "copying", "notice", "changelog", "citation"})
_SYSTEM_FILES = ("thumbs.db", "desktop.ini")


def split_files(folder: File) -> dict[str, File]:
    """The file of each split: `train.csv`, or names that differ in that word: `en_train.csv`, `en_dev.csv`."""
    paths, trains = _data_files(folder.path), _train_files(folder.path)
    if not trains:
        return {}
    words, files = _words(trains[0]), {}
    for split, names in _SPLIT_WORDS.items():
        swapped = [[name if word in _SPLIT_WORDS["train"] else word for word in words] for name in names]
        found = [path for path in paths if _words(path) in swapped or name_parts(path)[0].lower() in names]
        found = trains if split == "train" else found
        require(len(found) <= 1, f"{folder} has more than one {split} file: {', '.join(p.name for p in found)}.")
        if found:
            files[split] = File(found[0], folder.columns)
    logger.info("%s: %s.", folder.path, ", ".join(f"{split} is {file.path.name}" for split, file in files.items()))
    return files


def style_files(folder: File) -> list[File]:
    """A file for each style, or none if the folder holds splits instead."""
    if len(_train_files(folder.path)) == 1:
        return []
    paths = _data_files(folder.path)
    logger.info("%s: the styles are in %s.", folder.path, ", ".join(path.name for path in paths))
    return [File(path, folder.columns) for path in paths]


def _train_files(folder: Path) -> list[Path]:
    paths = [path for path in _data_files(folder) if not set(_words(path)).isdisjoint(_SPLIT_WORDS["train"])]
    return [path for path in paths if len(_words(path)) == 1] or paths


def _data_files(folder: Path) -> list[Path]:
    """Without documentation, hidden files, and the lock files and backups that editors leave."""
    return [
        path
        for path in sorted(folder.iterdir())
        if path.is_file()
        and not (path.name.startswith((".", "~$")) or path.name.endswith("~") or path.name.lower() in _SYSTEM_FILES)
        and _NOT_DATA.isdisjoint(_words(path)[:1])
    ]


def _words(path: Path) -> list[str]:
    return re.findall(r"[^\W_]+", name_parts(path)[0].lower())
