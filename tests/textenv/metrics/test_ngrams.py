import random

import numpy as np
import pytest
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

from textenv.data import load_corpus, read_lines
from textenv.errors import InputError
from textenv.metrics import References, bleu, copy_shares, distinct, self_bleu, tokenize


def nltk_bleu(hypothesis, references, n):
    return sentence_bleu(references, hypothesis, (1 / n,) * n, SmoothingFunction().method1)


def sentences(rng, words):
    return [rng.choices(words, k=rng.randrange(9)) for _ in range(rng.randrange(2, 12))]


@pytest.mark.parametrize("seed", range(40))
def test_bleu_and_self_bleu_equal_nltk(seed):
    rng = random.Random(seed)
    hypotheses, references, n = sentences(rng, "abcz"[: 1 + seed % 4]), sentences(rng, "abc"), 1 + seed % 5
    expected = [nltk_bleu(hypothesis, references, n) for hypothesis in hypotheses]
    assert References(references, n).bleu(hypotheses)[:, -1] == pytest.approx(expected, abs=1e-9)
    assert bleu(hypotheses, references, n) == pytest.approx(np.mean(expected), abs=1e-9)
    others = [nltk_bleu(each, hypotheses[:i] + hypotheses[i + 1 :], n) for i, each in enumerate(hypotheses)]
    assert self_bleu(hypotheses, n) == pytest.approx(np.mean(others), abs=1e-9)


def test_texts_with_no_words_score_zero():
    assert bleu([[]], [["a"]]) == bleu([["a"]], [[]]) == self_bleu([[], []]) == distinct([[]]) == 0


@pytest.mark.parametrize(
    ("file", "quality", "likeness"),
    [
        ("coco/image_coco.txt", (0.740, 0.520, 0.337, 0.218), (0.892, 0.747, 0.574, 0.416)),
        ("published/coco/mle.txt", (0.731, 0.497, 0.305, 0.189), (0.916, 0.769, 0.583, 0.409)),
        ("published/coco/seqgan.txt", (0.746, 0.498, 0.295, 0.180), (0.951, 0.841, 0.670, 0.490)),
        ("published/coco/leakgan.txt", (0.746, 0.528, 0.355, 0.230), (0.966, 0.913, 0.849, 0.780)),
    ],
)
def test_the_published_coco_figures_are_reproduced(public_data, file, quality, likeness):
    if not (public_data / file).exists():
        pytest.skip(f"TEXTENV_DATA does not hold {file}")
    words = tokenize(read_lines(public_data / file, keep_blank=True))
    references = References(tokenize(load_corpus("coco").test), 5)
    assert references.bleu(words).mean(0)[1:] == pytest.approx(quality, abs=5e-4)
    assert References(words, 5).self_bleu().mean(0)[1:] == pytest.approx(likeness, abs=5e-4)


@pytest.mark.parametrize("seed", range(10))
def test_distinct_equals_counting_tuples(seed):
    texts, n = sentences(random.Random(seed), "abc"), 1 + seed % 3
    grams = [tuple(text[i : i + n]) for text in texts for i in range(len(text) - n + 1)]
    assert distinct(texts, n) == pytest.approx(len(set(grams)) / max(1, len(grams)))


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("A red bus, parked outside", (1, 1)),
        ("a blue bus parked outside.", (0, 1)),
        ("a bus parked outside.", (0, 1)),
        ("a big red bus parked outside.", (0, 1)),
        ("a blue car parked outside.", (0, 0)),
    ],
)
def test_copies_and_near_copies(sample, expected):
    assert copy_shares([sample], ["a red bus parked outside .", "собака спит"]) == expected


def test_non_latin_sentences_are_not_all_copies_of_each_other():
    assert copy_shares(["кошка ест рыбу", "Собака спит!"], ["собака спит"]) == (0.5, 0.5)


@pytest.mark.parametrize(
    "call",
    [
        lambda: bleu(["a b"], [["a"]]),
        lambda: bleu([], [["a"]]),
        lambda: self_bleu([["a"]]),
        lambda: distinct([["a"]], 0),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(InputError):
        call()
