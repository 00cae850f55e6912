"""`textenv score`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from textenv import metrics
from textenv.data import load_corpus, read_lines

Order = Annotated[int, tyro.conf.arg(aliases=["-n"])]


def bleu(file: Path, /, references: str, order: Order = 4) -> None:
    """Print the mean BLEU of a file's lines, each against all the references.

    Args:
        file: A sentence on each line.
        references: A file, of which every line counts, or a data set, of which the test split does.
        order: The longest n-gram.
    """
    texts = read_lines(references) if Path(references).is_file() else load_corpus(references).split("test")
    print(metrics.bleu(metrics.tokenize(read_lines(file)), metrics.tokenize(texts), order))


def self_bleu(file: Path, /, order: Order = 4) -> None:
    """Print the mean BLEU of a file's lines, each against all the others. Compare it only at equal line counts.

    Args:
        file: A sentence on each line.
        order: The longest n-gram.
    """
    print(metrics.self_bleu(metrics.tokenize(read_lines(file)), order))


def main(arguments: Sequence[str]) -> None:
    tyro.extras.subcommand_cli_from_dict({"bleu": bleu, "self-bleu": self_bleu}, prog="textenv score", args=arguments)
