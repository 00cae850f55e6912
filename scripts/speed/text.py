"""Speed comparisons for starting up, reading text and scoring it."""

import csv
import math
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import chain, count, cycle
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import torch

from textenv import metrics
from textenv.agents import GenerateSettings, train_generate
from textenv.agents.recipes.phases import Progress
from textenv.data import GRAMMAR, load_corpus, load_pairs, load_texts
from textenv.runs import Run
from textenv.scripts.speed.learning import policy_of
from textenv.scripts.speed.races import Conditions, Race, Work

_FOLDERS: list[TemporaryDirectory[str]] = []


def _folder() -> Path:
    """Create a temporary folder that lasts as long as the process."""
    _FOLDERS.append(TemporaryDirectory())
    return Path(_FOLDERS[-1].name)


def _python(*arguments: object) -> Work:
    command = [sys.executable, *map(str, arguments)]
    return lambda: 1 + subprocess.run(command, check=True, capture_output=True).returncode


def starting(arguments: tuple[str, ...], conditions: Conditions) -> Race:
    return Race("starts", _python(*arguments), "import gymnasium", _python("-c", "import gymnasium"))


def sample_command(conditions: Conditions) -> Race:
    policy = policy_of(torch.device("cpu"))
    run = Run.create(_folder(), policy.vocabulary, 20, overwrite=False)
    run.save("policy", policy)
    ours = _python("-m", "textenv", "sample", run.path, "--device", conditions.device)
    return Race("starts", ours, "import torch", _python("-c", "import torch"))


def corpus(conditions: Conditions) -> Race:
    """From a file to the end of the first update. A ratio above 0.83 is under 12 times the time."""
    folder, captions, settings = _folder(), load_texts(GRAMMAR), GenerateSettings(word_vectors="none")

    def stop(progress: Progress) -> None:
        raise StopIteration

    def prepare(lines: int) -> Work:
        with (path := folder / f"{lines}.txt").open("w") as file:
            file.writelines(f"{captions[line % len(captions)]} {line // len(captions)}\n" for line in range(lines))

        def train() -> int:
            try:
                train_generate(folder, path, settings, device=conditions.device, overwrite=True, report=stop)
            except StopIteration:
                return lines
            raise AssertionError

        return train

    return Race("lines", prepare(1_000_000), "a tenth of it", prepare(100_000))


def table(conditions: Conditions) -> Race:
    """A ratio above 0.83 is under 12 times the time."""
    folder, pairs = _folder(), load_pairs(GRAMMAR).train

    def prepare(rows: int) -> Work:
        with (path := folder / f"{rows}.csv").open("w", newline="") as file:
            numbered = ((f"{p.source} {row}", f"{p.text} {row}", p.level) for row, p in zip(range(rows), cycle(pairs)))
            csv.writer(file).writerows(chain([("source", "simple", "level")], numbered))
        return lambda: rows * bool(load_pairs(path).train)

    return Race("rows", prepare(100_000), "a tenth of it", prepare(10_000))


def sari(conditions: Conditions) -> Race:
    """Time SARI against a tenth of the input. Sources are distinct, so caching cannot help."""
    pairs, calls = load_pairs(GRAMMAR).train, count()

    def score(texts: int) -> int:
        sources = [f"{pair.source} {next(calls)}" for pair in pairs[:texts]]
        references = [[pair.text for pair in pairs[first : first + 10]] for first in range(texts)]
        return texts * (metrics.sari(sources, [pair.text for pair in pairs[:texts]], references) >= 0)

    return Race("texts", partial(score, 3000), "a tenth of it", partial(score, 300))


def bleu(against_itself: bool, conditions: Conditions) -> Race:
    """Both sides index the references each time, and must agree on the score."""
    import fast_bleu

    data, weights = load_corpus(conditions.data), {4: (0.25,) * 4}
    texts, references = (metrics.tokenize(part[:10_000]) for part in (data.train + data.validation, data.split("test")))
    if against_itself:
        ours, peer = partial(metrics.self_bleu, texts), lambda: fast_bleu.SelfBLEU(texts, weights).get_score()
    else:
        ours, peer = (
            partial(metrics.bleu, texts, references),
            lambda: fast_bleu.BLEU(references, weights).get_score(texts),
        )
    assert math.isclose(ours(), fmean(peer()[4]), abs_tol=1e-4)
    return Race("texts", lambda: len(texts) * (ours() >= 0), "fast-bleu", lambda: len(peer()[4]))


RACES: dict[str, Callable[[Conditions], Race]] = {
    "import textenv": partial(starting, ("-c", "import textenv")),
    "textenv --help": partial(starting, ("-m", "textenv", "--help")),
    "textenv sample": sample_command,
    "A corpus of a million lines, until it trains": corpus,
    "Reading a table of 100,000 pairs": table,
    "SARI: 3,000 texts, ten references each": sari,
    "BLEU-4: 10,000 × 10,000 texts": partial(bleu, False),
    "Self-BLEU-4: 10,000 texts": partial(bleu, True),
}
