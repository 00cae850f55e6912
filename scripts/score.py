"""`textenv score`."""

import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import tyro

from textenv import metrics
from textenv.data import load_corpus, load_pairs, read_aligned, read_lines
from textenv.data.corpus import references_by_source
from textenv.data.tables import File
from textenv.errors import require

Order = Annotated[int, tyro.conf.arg(aliases=["-n"])]


def bleu(file: str, /, references: str, order: Order = 4) -> None:
    """Print the mean BLEU of a file's lines, each against all the references.

    Args:
        file: A sentence on each line. A blank line is an empty output, and scores 0.
        references: A file with a reference on each line, or a data set, whose test split is used.
        order: The longest n-gram.
    """
    texts = read_lines(references) if File.of(references).path.is_file() else load_corpus(references).split("test")
    print(metrics.bleu(metrics.tokenize(_outputs(file, "Each scores 0.")), metrics.tokenize(texts), order))


def self_bleu(file: str, /, order: Order = 4) -> None:
    """Print the mean BLEU of a file's lines, each against all the others. Compare it only at equal line counts.

    Args:
        file: A sentence on each line.
        order: The longest n-gram.
    """
    outputs = _outputs(file, "They are left out, as they would pass for diversity.")
    print(metrics.self_bleu(metrics.tokenize(filter(None, outputs)), order))


def sari(file: str, /, references: tuple[str, ...], sources: str | None = None, parts: bool = False) -> None:
    """Print the SARI of a file's lines, from 0 to 100.

    Args:
        file: A rewrite on each line.
        references: Files aligned with `file`; or, with no --sources, a data set such as asset (its test split).
        sources: The source sentences, aligned line by line with `file`.
        parts: Also print the add, keep and delete scores. Each line is then a name, a tab and a number.
    """
    if sources:
        outputs, originals, *columns = read_aligned([file, sources, *references])
        rewrites = [list(row) for row in zip(*columns, strict=True)]
    else:
        require(len(references) == 1, "Give --sources with files of references, or one data set.")
        known = references_by_source(load_pairs(references[0]).split("test"))
        outputs, originals, rewrites = read_lines(file, keep_blank=True), list(known), list(known.values())
        while len(outputs) > len(known) and not outputs[-1]:
            outputs.pop()
    scores = metrics.sari_parts(originals, outputs, rewrites)
    named = {"sari": scores.score} | scores._asdict()
    print("\n".join(f"{name}\t{score}" for name, score in named.items()) if parts else scores.score)


def difficulty(file: str, /, estimator: str = "formula", device: str = "auto") -> None:
    """Print the level of each of a file's lines. A blank line stays blank.

    Args:
        file: A sentence on each line.
        estimator: A run of `textenv train difficulty` or `simplify`, or 'formula' for the Flesch-Kincaid grade.
        device: 'auto' is CUDA when there is one.
    """
    from textenv.backend.devices import resolve_device
    from textenv.tasks.estimators import load_estimator

    lines = read_lines(file, keep_blank=True)
    model = load_estimator(estimator).to(resolve_device(device))
    model.check_script(lines)
    if unread := [number for number, line in enumerate(lines, start=1) if not model.can_read(line)]:
        warnings.warn(f"{len(unread):,} line(s), from line {unread[0]}, are not English, and get nan.", stacklevel=1)
    levels = model.levels(lines).tolist()
    for line, level in zip(lines, levels, strict=True):
        print("" if not line else f"{level:.3f}" if model.can_read(line) else "nan")


def _outputs(file: str, if_blank: str) -> list[str]:
    """Every line of a file, with a warning that says what becomes of the blank ones."""
    lines = read_lines(file, keep_blank=True)
    if blank := lines.count(""):
        warnings.warn(f"{blank:,} of the {len(lines):,} lines of {file} are blank. {if_blank}", stacklevel=1)
    return lines


def main(arguments: Sequence[str]) -> None:
    commands: dict[str, Any] = {"bleu": bleu, "self-bleu": self_bleu, "sari": sari, "difficulty": difficulty}
    tyro.extras.subcommand_cli_from_dict(commands, prog="textenv score", args=arguments)
