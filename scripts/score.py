"""`textenv score`."""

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
        file: A sentence on each line.
        references: A file, of which every line counts, or a data set, of which the test split does.
        order: The longest n-gram.
    """
    texts = read_lines(references) if File.of(references).path.is_file() else load_corpus(references).split("test")
    print(metrics.bleu(metrics.tokenize(read_lines(file)), metrics.tokenize(texts), order))


def self_bleu(file: str, /, order: Order = 4) -> None:
    """Print the mean BLEU of a file's lines, each against all the others. Compare it only at equal line counts.

    Args:
        file: A sentence on each line.
        order: The longest n-gram.
    """
    print(metrics.self_bleu(metrics.tokenize(read_lines(file)), order))


def sari(file: str, /, references: tuple[str, ...], sources: str | None = None, parts: bool = False) -> None:
    """Print the SARI of a file's lines, from 0 to 100.

    Args:
        file: A rewrite on each line.
        references: Files in line with it; or, with no --sources, a data set such as asset, whose test split counts.
        sources: What was rewritten, in line with it.
        parts: Also print the scores for adding, keeping and deleting, a line each.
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
    print(scores.score, *scores[: 3 * parts], sep="\n")


def difficulty(file: str, /, estimator: str = "formula", device: str = "auto") -> None:
    """Print the level of each of a file's lines. A blank line stays blank.

    Args:
        file: A sentence on each line.
        estimator: A run of `textenv train difficulty` or `simplify`, or 'formula' for the Flesch-Kincaid grade.
        device: 'auto' is CUDA when there is one.
    """
    from textenv.devices import resolve_device
    from textenv.loading import load_estimator

    lines = read_lines(file, keep_blank=True)
    levels = load_estimator(estimator).to(resolve_device(device)).levels(lines).tolist()
    print("\n".join(f"{level:.3f}" if line else "" for line, level in zip(lines, levels, strict=True)))


def main(arguments: Sequence[str]) -> None:
    commands: dict[str, Any] = {"bleu": bleu, "self-bleu": self_bleu, "sari": sari, "difficulty": difficulty}
    tyro.extras.subcommand_cli_from_dict(commands, prog="textenv score", args=arguments)
