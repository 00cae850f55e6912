"""What a `data=` argument means, where the data is plain sentences."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from textenv.data import grammar, named, named_steering
from textenv.data.corpus import SPLITS, Corpus, Item
from textenv.data.folders import split_files
from textenv.data.frames import as_table, is_table
from textenv.data.tables import File, pick_columns, read_lines
from textenv.errors import InputError, require

GRAMMAR = "grammar"
"""The name of the built-in, synthetic corpus."""


class Frame(Protocol):
    """A pandas DataFrame or a `datasets.Dataset`."""

    @property
    def shape(self) -> tuple[int, ...]: ...


Data = str | PathLike[str] | Sequence[Any] | Mapping[str, Any] | Corpus | Frame
"""A data set's name, a file, a folder, a list, a DataFrame or a Dataset, or a dict of the last three by split."""


def load_corpus(data: Data) -> Corpus[str]:
    """Load sentences. Files have their missing splits held out of the training lines; lists are taken as they stand."""
    public = named.coco, named.coco120k, named.news, named.news20k, named_steering.commongen
    sets = {GRAMMAR: _grammar} | {f.__name__: f for f in public}
    return load(data, sets, lambda file: read_lines(str(file)), _sentences)


def load_texts(data: Data) -> list[str]:
    """The training sentences of `data`."""
    return load_corpus(data).train


def load(
    data: Data,
    sets: Mapping[str, Callable[[], Corpus[Item]]],
    read: Callable[[File], list[Item]],
    convert: Callable[[Iterable[Any]], list[Item]],
) -> Corpus[Item]:
    """Load `data`, given the named `sets` of its kind, and how to `read` a file and `convert` a list of that kind."""
    if isinstance(data, Corpus):
        return data
    if not isinstance(data, str | PathLike):
        lists: Mapping[str, Any] = data if isinstance(data, Mapping) else {"train": data}
        require({"train"} <= set(lists) <= set(SPLITS), f"The keys of `data` are among {SPLITS}, and include 'train'.")
        for items in lists.values():
            require(isinstance(items, Iterable) and not isinstance(items, str), f"Expected a list: {items!r:.60}")
            require(
                not names_files(items),
                "`data` lists files, and a list holds the data itself. Give one file or a folder.",
            )
        train, validation, test = (convert(lists.get(name, ())) for name in SPLITS)
        require(train, "`data` has no sentences to train on.")
        return Corpus(train, validation, test)
    if isinstance(data, str) and data in sets:
        return sets[data]()
    file = File.of(data)
    require(file.path.exists(), f"{file.path} is not a file, a folder or a data set ({', '.join(sets)}).")
    files = split_files(file) if file.path.is_dir() else {"train": file}
    require(
        "train" in files, f"{data} has no train file. A data folder holds that and, if you like, validation and test."
    )
    train, validation, test = (read(files[name]) if name in files else [] for name in SPLITS)
    return Corpus(train, validation, test, str(file)).with_held_out()


def names_files(items: object) -> bool:
    """Whether `items` is a list of paths to files, which would otherwise pass for sentences."""
    if not isinstance(items, list | tuple) or not items:
        return False
    paths = all(isinstance(item, str | PathLike) and Path(item).suffix[1:].isalnum() for item in items)
    return paths and any(map(os.path.isfile, items))


def in_grammar_splits(items: list[Item]) -> Corpus[Item]:
    return Corpus(items[4000:], items[:2000], items[2000:4000], GRAMMAR)


@cache
def _grammar() -> Corpus[str]:
    return in_grammar_splits(grammar.captions(24_000))


def _sentences(texts: Iterable[Any]) -> list[str]:
    if is_table(texts):
        return [text for _, (text,) in pick_columns(as_table(texts), ["text"])]
    sentences = []
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"Item {index} of `data` is {text!r:.60}, not a string.")
        if text.strip():
            sentences.append(text)
    return sentences
