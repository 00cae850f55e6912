"""The public data sets with CEFR levels. docs/data.md has their licences and credits."""

import json
import re

from textenv.data.corpus import Corpus, Example
from textenv.data.download import FILES
from textenv.data.facts import new_names, new_numbers
from textenv.data.files import read_text
from textenv.data.levels import parse_level

_FIRST_REWRITE = {"Wikiauto": 3313, "SCoRE": 698}
"""Where the rewrites of each training file begin. All others are of CEFR-SP's validation and test sentences."""
_LINES_IN_ASSET_TEST = {("Wikiauto", line) for line in (4144, 4253, 4254, 5682)}
_LONGEST_REWRITE = 1.2
"""As a multiple of its source's length. The model had more than the source to go on, and a longer one adds facts."""


def cefr_sp() -> Corpus[Example]:
    """Wikipedia sentences, each with the mean of two annotators' CEFR levels."""
    return _cefr_sp("cefr-sp", "Wikiauto")


def cefr_sp_full() -> Corpus[Example]:
    """The same and SCoRE's sentences, which are written for learners and are mostly easy."""
    return _cefr_sp("cefr-sp-full", "Wikiauto", "SCoRE")


def cefr_rewrites() -> Corpus[Example]:
    """Phi-3's rewrites of CEFR-SP's training sentences, less those that grow or bring in a number or a name."""
    pairs = []
    for levels in ("A1A2", "B1B2"):
        rewrites = json.loads(read_text(FILES[f"cefr-rewrites/phi3_exp3_{levels}_greedy_comp.json"].fetch()))["lines"]
        for part, first in _FIRST_REWRITE.items():
            for index, source in enumerate(_rated(part, "train")):
                if (part, index + 1) not in _LINES_IN_ASSET_TEST:
                    text = " ".join(rewrites[first + index].strip().partition("\n\n")[0].split())
                    pairs.append(Example(text, _detokenized(source.text)))
    return Corpus(list(filter(_adds_nothing, dict.fromkeys(pairs))), source="cefr-rewrites").with_held_out()


def tsar() -> Corpus[Example]:
    """TSAR 2025's paragraphs, each with a target and a person's rewrite. Its trial set is the validation split."""

    def split(name: str) -> list[Example]:
        rows = map(json.loads, read_text(FILES[f"tsar/tsar2025_{name}.jsonl"].fetch()).strip().split("\n"))
        return [Example(row["reference"], row["original"], parse_level(row["target_cefr"], "tsar")) for row in rows]

    return Corpus([], split("trial"), split("test"), "tsar")


def _cefr_sp(name: str, *parts: str) -> Corpus[Example]:
    train, validation, test = ([e for part in parts for e in _rated(part, split)] for split in ("train", "dev", "test"))
    return Corpus(train, validation, test, name)


def _rated(part: str, split: str) -> list[Example]:
    text = read_text(FILES[f"cefr-sp/CEFR-SP_{part}_{split}.txt"].fetch())
    rows = (line.split("\t") for line in text.strip().split("\n"))
    return [Example(sentence, level=(int(first) + int(second)) / 2) for sentence, first, second in rows]


def _detokenized(text: str) -> str:
    from nltk.tokenize import TreebankWordDetokenizer

    return TreebankWordDetokenizer().detokenize(text.split(), convert_parentheses=True)


def _adds_nothing(pair: Example) -> bool:
    finished = re.search(r"""[.!?]["')]*$""", pair.text) and len(pair.text) <= _LONGEST_REWRITE * len(pair.source)
    return bool(finished) and not new_numbers(pair.source, pair.text) and not new_names(pair.source, pair.text)
