"""The public data sets for steering a policy. docs/data.md has their licences and credits."""

import zlib

from textenv.data.corpus import Corpus
from textenv.data.download import FILES
from textenv.data.tables import read_aligned

_ONE_HELD_OUT_IN = 40


def commongen() -> Corpus[str]:
    """CommonGen's sentences, split as their concept sets are."""
    train, validation, test = ([text for texts in part.values() for text in texts] for part in _concept_sets())
    return Corpus(train, validation, test, "commongen")


def _concept_sets() -> list[dict[str, list[str]]]:
    """Each split's sentences by concept set. Validation sets are held out of training, and dev is the test split."""
    train: dict[str, list[str]] = {}
    validation: dict[str, list[str]] = {}
    test: dict[str, list[str]] = {}
    for name in ("train", "dev"):
        files = [FILES[f"commongen/commongen.{name}.{kind}.txt"].fetch() for kind in ("src_alpha", "tgt")]
        for concepts, text in zip(*read_aligned(files), strict=True):
            held_out = zlib.crc32(" ".join(sorted(concepts.split())).encode()) % _ONE_HELD_OUT_IN == 0
            (test if name == "dev" else validation if held_out else train).setdefault(concepts, []).append(text)
    return [train, validation, test]
