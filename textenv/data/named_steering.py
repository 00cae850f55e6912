"""The public data sets for steering a policy. docs/data.md has their licences and credits."""

import json
import zlib
from typing import Any

from textenv.data.corpus import Corpus
from textenv.data.download import FILES
from textenv.data.files import read_text
from textenv.data.inflections import inflections
from textenv.data.tables import read_aligned

_ONE_HELD_OUT_IN = 40


def commongen() -> Corpus[str]:
    """CommonGen's sentences, split as their concept sets are."""
    train, validation, test = ([text for texts in part.values() for text in texts] for part in _concept_sets())
    return Corpus(train, validation, test, "commongen")


def commongen_prompts() -> Corpus[Any]:
    """An empty prompt for each set of `concepts`, with their forms as `keywords`, and its `references`."""
    splits = _concept_sets()
    keywords = [[[[word, *sorted(inflections(word))] for word in each.split()] for each in part] for part in splits[:2]]
    keywords.append(_json_lines("commongen/dev.constraint.json"))
    train, validation, test = (
        [
            {"prompt": "", "concepts": ", ".join(concepts.split()), "keywords": forms, "references": texts}
            for forms, (concepts, texts) in zip(words, part.items(), strict=True)
        ]
        for words, part in zip(keywords, splits, strict=True)
    )
    return Corpus[Any](train, validation, test, "commongen")


def sentiment_prompts() -> Corpus[Any]:
    """5,000 neutral beginnings of web sentences. The first 1,000 are for testing, and the next 500 for validation."""
    rows = [{"prompt": row["prompt"]["text"]} for row in _json_lines("sentiment-prompts/neutral_prompts.jsonl")]
    return Corpus(rows[1500:], rows[1000:1500], rows[:1000], "sentiment-prompts")


PROMPT_SETS = {"commongen": commongen_prompts, "sentiment-prompts": sentiment_prompts}


def _json_lines(name: str) -> list[Any]:
    return list(map(json.loads, read_text(FILES[name].fetch()).strip().split("\n")))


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
