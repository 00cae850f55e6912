"""Measures of style transfer."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from scipy import optimize, sparse, special

from textenv.data import Example
from textenv.data.corpus import spread
from textenv.data.examples import style_names
from textenv.metrics import tokenize
from textenv.metrics.intervals import Metrics, with_intervals
from textenv.metrics.pretrained import TextClassifier
from textenv.tasks.evaluation.rewrites import Judges
from textenv.tasks.pairs import in_other_styles

_TRAINING_SENTENCES = 200_000


class TransferEvaluator:
    """Asks for up to `count` rewrites of `held_out` sentences, and measures the outputs.

    Accuracy is by a logistic regression on words and pairs of words, which is fitted here and so took no part in
    training. `classifier`, whose labels must include the styles' names, gives a second opinion.

    Attributes:
        sources: What to rewrite.
        targets: In which styles.
    """

    def __init__(
        self,
        train: Sequence[Example],
        held_out: Sequence[Example],
        count: int,
        judges: Judges,
        classifier: TextClassifier | None = None,
    ) -> None:
        self._names, self._judges = style_names(train), judges
        references: dict[tuple[str, str], list[str]] = {}
        for pair in in_other_styles(held_out, self._names):
            references.setdefault((pair.source, pair.style), []).append(pair.text)
        asked = spread(list(references), count)
        self.sources, self.targets = [source for source, _ in asked], [style for _, style in asked]
        self._references = [references[each] for each in asked] if all(references[asked[0]]) else None
        self._scorers = {"accuracy": _logistic_regression(spread(train, _TRAINING_SENTENCES), self._names)}
        if classifier:
            columns = [classifier.column(name) for name in self._names]
            self._scorers["neural_accuracy"] = lambda texts: classifier(texts)[:, columns]

    def measure(self, outputs: Sequence[str]) -> Metrics:
        """Of an output for each of `sources`. BLEU is for the corpus, from 0 to 100, on lower-cased Treebank tokens."""
        wanted = np.array([self._names.index(style) for style in self.targets])
        means = {name: scorer(outputs).argmax(1) == wanted for name, scorer in self._scorers.items()}
        overlaps = {"source_bleu": _bleu_counts(outputs, [[source] for source in self.sources])}
        if self._references:
            overlaps["reference_bleu"] = _bleu_counts(outputs, self._references)
        if self._references and (encoder := self._judges.encoder):
            pairs = [(output, text) for output, texts in zip(outputs, self._references, strict=True) for text in texts]
            ends = np.cumsum(list(map(len, self._references)))[:-1]
            cosines = np.split(encoder.similarity(*zip(*pairs, strict=True)), ends)
            means["reference_similarity"] = np.array([each.mean() for each in cosines])
        general = self._judges.of(self.sources, outputs)

        def measure(rows: np.ndarray) -> Metrics:
            metrics = {name: float(values[rows].mean()) for name, values in means.items()}
            metrics |= {name: _corpus_bleu(counts[rows].sum(0)) for name, counts in overlaps.items()}
            if self._references:
                metrics["geometric_mean"] = math.sqrt(100 * metrics["accuracy"] * metrics["reference_bleu"])
            return metrics | general(rows)

        return with_intervals(measure, self.sources)


def _bleu_counts(outputs: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """(N, 10) for each output: its matching n-grams, all its n-grams, its length and the nearest reference's."""
    from sacrebleu import BLEU

    def spaced(texts: Sequence[str]) -> list[str]:
        return [" ".join(words) for words in tokenize(texts)]

    scorer = BLEU(tokenize="none", effective_order=True, force=True)
    scores = [scorer.sentence_score(text, spaced(each)) for text, each in zip(spaced(outputs), references, strict=True)]
    return np.array([[*score.counts, *score.totals, score.sys_len, score.ref_len] for score in scores])


def _corpus_bleu(counts: np.ndarray) -> float:
    from sacrebleu import BLEU

    return BLEU.compute_bleu(counts[:4].tolist(), counts[4:8].tolist(), int(counts[8]), int(counts[9]), "exp").score


def _logistic_regression(examples: Sequence[Example], names: Sequence[str]) -> Callable[[Sequence[str]], np.ndarray]:
    """A function from texts to (N, styles) scores. Each style weighs the same in the fit."""
    columns: dict[tuple[str, ...], int] = {}

    def features(texts: Sequence[str], *, grow: bool) -> sparse.csr_array:
        rows = [{*zip(words), *pairwise(words), ()} for words in tokenize(texts)]
        if grow:
            columns.update({gram: place for place, gram in enumerate(sorted(set().union(*rows)))})
        known = [sorted(columns[gram] for gram in row if gram in columns) for row in rows]
        starts = np.cumsum([0, *map(len, known)])
        return sparse.csr_array((np.ones(starts[-1]), np.concatenate(known), starts), (len(rows), len(columns)))

    x = features([example.text for example in examples], grow=True)
    y = np.array([[example.style == name for name in names] for example in examples], dtype=float)
    shares = (y / y.mean(0).clip(min=1e-9)).sum(1, keepdims=True) / len(names)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, len(names))
        log_p = special.log_softmax(x @ weights, axis=1)
        return -(shares * y * log_p).sum() + flat @ flat / 2, (x.T @ (shares * (np.exp(log_p) - y)) + weights).ravel()

    fit = optimize.minimize(
        loss, np.zeros(len(columns) * len(names)), jac=True, method="L-BFGS-B", options={"maxiter": 60}
    )
    return lambda texts: features(texts, grow=False) @ fit.x.reshape(-1, len(names))
