"""What a `data=` argument means, where each sentence has a level, a source or a style."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from os import PathLike
from typing import Any

from textenv.data import grammar, named, named_cefr
from textenv.data.corpus import SPLITS, Corpus, Example, letters_and_digits
from textenv.data.files import name_parts
from textenv.data.folders import style_files
from textenv.data.frames import as_table, is_table
from textenv.data.levels import parse_level
from textenv.data.loading import GRAMMAR, Data, in_grammar_splits, load, load_texts, names_files
from textenv.data.table import Row
from textenv.data.tables import File, pick_columns, read_lines, read_table
from textenv.errors import InputError, require

MAX_STYLES = 32


def load_levels(data: Data) -> Corpus[Example]:
    """Sentences with levels: a name, a table with `text` and `level`, a folder of them, or (text, level) tuples."""
    sets = {GRAMMAR: _grammar_labels, "cefr-sp": named_cefr.cefr_sp, "cefr-sp-full": named_cefr.cefr_sp_full}
    return _Columns(("text", "level")).load_all(data, sets)


def load_pairs(data: Data) -> Corpus[Example]:
    """Sentences and simpler ones: a name, a table with `source`, `simple` and perhaps `level`, or such tuples."""
    sets = {GRAMMAR: _grammar_pairs, "asset": named.asset, "onestop": named.onestop}
    sets |= {"cefr-rewrites": named_cefr.cefr_rewrites, "tsar": named_cefr.tsar}
    return _Columns(("source", "simple"), ("level",)).load_all(data, sets)


def load_styles(data: Data) -> Corpus[Example]:
    """Sentences with styles.

    `data` is a name, a table with `text` and `style`, (text, style) tuples, or sentences for each style: a dict, a
    folder of files that are named for their styles, or such files in a list or with commas between.
    """
    sets = {GRAMMAR: _grammar_labels, "yelp": named.yelp}
    if isinstance(data, Mapping) and not data.keys() <= set(SPLITS):
        require(
            "text" not in data,
            "A dict has a list of sentences for each style. Give columns as a DataFrame, or as a list of dicts.",
        )
        piles = {s: read_lines(x) if isinstance(x, str | PathLike) else load_texts(x) for s, x in data.items()}
        corpus = Corpus([Example(text, style=str(style)) for style, texts in piles.items() for text in texts])
    elif not (isinstance(data, str) and data in sets) and (files := _style_files(data)):
        examples = [Example(text, style=name_parts(f.path)[0]) for f in files for text in read_lines(str(f))]
        corpus = Corpus(examples, source=",".join(map(str, files))).with_held_out()
    else:
        alone = isinstance(data, str | PathLike) and (file := File.of(data)).path.is_file() and not file.is_table
        if alone:
            raise InputError(f"{data} is one style. Give a file for each style, or a table with text and style.")
        corpus = _Columns(("text", "style")).load(data, sets)
    return _with_one_spelling(corpus)


def style_names(examples: Iterable[Example]) -> list[str]:
    return sorted({example.style for example in examples})


@dataclass(frozen=True)
class _Columns:
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()

    def load(self, data: Data, sets: Mapping[str, Any]) -> Corpus[Example]:
        return load(data, sets, self._read, self._convert)

    def load_all(self, data: Data, sets: Mapping[str, Any]) -> Corpus[Example]:
        """`data` may also be several names, files or folders, in a list or with commas between."""
        parts = [self.load(part, sets) for part in _parts(data)]
        return parts[0] if len(parts) == 1 else _joined(parts)

    def _read(self, file: File) -> list[Example]:
        table, rows = read_table(file, self.required, self.optional)
        examples = self._examples([row for row in rows if any(row[1])], table.where)
        require(examples, f"{file.path} has no rows under its header.")
        return examples

    def _convert(self, items: Iterable[Any]) -> list[Example]:
        if is_table(items):
            picked = pick_columns(table := as_table(items), self.required, self.optional)
            return self._examples([(index, [cell.strip() for cell in cells]) for index, cells in picked], table.where)
        kinds, rows = self.required + self.optional, []
        for index, item in enumerate(items):
            if isinstance(item, Example):
                item = item._asdict() | {"simple": item.text}
            cells = [item.get(kind) for kind in kinds] if isinstance(item, Mapping) else item
            if not isinstance(cells, tuple | list) or not len(self.required) <= len(cells) <= len(kinds):
                raise InputError(f"Item {index} of `data` is {item!r:.60}, not a tuple of {', '.join(kinds)}.")
            rows.append((index, ["" if cell is None else str(cell).strip() for cell in cells]))
        return self._examples(rows, "Item {} of `data`".format)

    def _examples(self, rows: Sequence[Row], where: Callable[[int], str]) -> list[Example]:
        """An optional column is filled in every row or in none."""
        filled = any(any(cells[len(self.required) :]) for _, cells in rows)
        kinds, examples = self.required + self.optional * filled, []
        for number, cells in rows:
            row = dict(zip(kinds, [*cells, ""], strict=False))
            if empty := [kind for kind in kinds if not row[kind]]:
                raise InputError(f"{where(number)}: the {empty[0]} is missing. Fill it in, or delete the row.")
            level = parse_level(row["level"], where(number)) if "level" in row else None
            examples.append(
                Example(row.get("simple") or row["text"], row.get("source", ""), level, row.get("style", ""))
            )
        return examples


def _parts(data: Any) -> list[Any]:
    """The data sets that `data` lists. A comma also separates the columns of one, as in `a.csv#source=x,simple=y`."""
    if isinstance(data, list | tuple) and data and all(isinstance(item, str | PathLike) for item in data):
        return list(data)
    if not isinstance(data, str) or ("," in str(path := File.of(data).path) and os.path.exists(path)):  # noqa: PTH110
        return [data]
    return re.split(r",(?![\w ]+=)", data)


def _joined(parts: Sequence[Corpus[Example]]) -> Corpus[Example]:
    """All their training data, less any sentence that the first holds out. Levels stay only if every part has them."""
    first, source = parts[0], ",".join(str(part.source) for part in parts)
    held_out = {letters_and_digits(e.source or e.text) for e in (*first.validation, *first.test)}
    others = (e for part in parts[1:] for e in part.split("train"))
    train = [*first.train, *(e for e in others if letters_and_digits(e.source or e.text) not in held_out)]
    validation, test = first.validation, first.test
    if any(example.level is None for example in train):
        train, validation, test = ([e._replace(level=None) for e in split] for split in (train, validation, test))
    return Corpus(train, validation, test, source)


def _style_files(data: Any) -> list[File]:
    if not isinstance(data, str | PathLike):
        return list(map(File.of, data)) if names_files(data) else []
    file = File.of(data)
    if file.path.is_dir():
        return style_files(file)
    return [File.of(part) for part in str(data).split(",")] if "," in str(data) and not file.path.exists() else []


def _with_one_spelling(corpus: Corpus[Example]) -> Corpus[Example]:
    """Styles that differ only in letter case are one, and are written as the training set mostly writes it."""
    counts = Counter(example.style for example in corpus.train)
    spelling = {style.casefold(): style for style, _ in reversed(counts.most_common())}
    require(2 <= len(spelling) <= MAX_STYLES, f"The data has {len(spelling)} style(s). It needs 2 to {MAX_STYLES}.")
    splits: dict[str, Any] = {}
    for name in SPLITS:
        examples = getattr(corpus, name)
        unknown = sorted({example.style.casefold() for example in examples} - spelling.keys())
        require(not unknown, f"The style {', '.join(unknown)} is in the {name} split alone. Add sentences in it.")
        splits[name] = [example._replace(style=spelling[example.style.casefold()]) for example in examples]
    return replace(corpus, **splits)


@cache
def _grammar_pairs() -> Corpus[Example]:
    return in_grammar_splits(grammar.simplifications(14_000))


@cache
def _grammar_labels() -> Corpus[Example]:
    """Only the test split keeps its sources, so that style is learned without parallel text."""
    corpus = in_grammar_splits(grammar.labelled(14_000))
    train, validation = ([e._replace(source="") for e in split] for split in (corpus.train, corpus.validation))
    return replace(corpus, train=train, validation=validation)
