"""What a `data=` argument means."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from os import PathLike
from pathlib import Path

from textenv.data import grammar
from textenv.data.corpus import SPLITS, Corpus
from textenv.data.files import read_lines
from textenv.data.named import NAMED
from textenv.errors import InputError, require

GRAMMAR = "grammar"
"""The name of the built-in, synthetic corpus."""

Data = str | PathLike[str] | Sequence[str] | Mapping[str, Sequence[str]] | Corpus
"""A data set's name, a file, a folder, a list of sentences, or such lists by split."""

_STEMS = {"train": ("train",), "validation": ("validation", "valid", "val", "dev"), "test": ("test",)}


def load_corpus(data: Data) -> Corpus:
    """Load `data`. Files have their missing splits held out of the training lines; lists are taken as they stand."""
    if isinstance(data, Corpus):
        return data
    if isinstance(data, Mapping):
        require({"train"} <= set(data) <= set(SPLITS), f"The keys of `data` are among {SPLITS}, and include 'train'.")
        train, validation, test = (_checked(data.get(name, ())) for name in SPLITS)
        require(train, "`data` has no sentences to train on.")
        return Corpus(train, validation, test)
    if not isinstance(data, str | PathLike):
        return load_corpus({"train": data})
    if data == GRAMMAR:
        return _grammar()
    if isinstance(data, str) and data in NAMED:
        return NAMED[data]()
    path = Path(data).expanduser().absolute()
    require(path.exists(), f"{data} is not a file, a folder or a data set ({', '.join([GRAMMAR, *NAMED])}).")
    return (_folder(path) if path.is_dir() else Corpus(read_lines(path), source=str(path))).with_held_out()


def load_texts(data: Data) -> list[str]:
    """The training sentences of `data`."""
    return load_corpus(data).train


@cache
def _grammar() -> Corpus:
    texts = grammar.captions(24_000)
    return Corpus(texts[4000:], texts[:2000], texts[2000:4000], GRAMMAR)


def _folder(path: Path) -> Corpus:
    def read(split: str) -> list[str]:
        files = [file for file in sorted(path.iterdir()) if file.stem.lower() in _STEMS[split]]
        require(len(files) <= 1, f"{path} has more than one {split} file: {', '.join(file.name for file in files)}.")
        return read_lines(files[0]) if files else []

    train, validation, test = map(read, SPLITS)
    require(train, f"{path} has no train.txt. A data folder holds that and, if you like, validation.txt and test.txt.")
    return Corpus(train, validation, test, str(path))


def _checked(texts: Iterable[str]) -> list[str]:
    require(isinstance(texts, Iterable) and not isinstance(texts, str), f"Expected a list of sentences: {texts!r:.60}")
    sentences = []
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"Item {index} of `data` is {text!r:.60}, not a string.")
        if text.strip():
            sentences.append(text)
    return sentences
