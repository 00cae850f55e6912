"""Metrics of style transfer."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from textenv.data import Corpus, Example
from textenv.data.corpus import spread
from textenv.data.examples import style_names
from textenv.metrics import tokenize
from textenv.metrics.intervals import Metrics, with_intervals
from textenv.metrics.pretrained import TextClassifier
from textenv.tasks.evaluation.base import Evaluation, Judges, Report
from textenv.tasks.evaluation.rewrites import REWRITES, other_systems, reward_metric, usable
from textenv.tasks.pairs import in_other_styles
from textenv.tasks.rewriting import RewritingTask

_TRAINING_SENTENCES = 200_000


def evaluate_transfer(task: RewritingTask, evaluation: Evaluation) -> Report:
    """Measure rewrites of held-out sentences in another style."""
    corpus, split = evaluation.corpus, evaluation.split
    classifier = TextClassifier(evaluation.classifier, evaluation.device) if evaluation.classifier else None
    listed, held_out = usable(evaluation, corpus.split(split))
    evaluator = TransferEvaluator(corpus.train, held_out, evaluation.number or REWRITES, evaluation.judges, classifier)
    sources, targets = evaluator.sources, evaluator.targets
    asked = [Example("", source, style=target) for source, target in zip(sources, targets, strict=True)]
    reward = reward_metric(task, evaluation, asked, Corpus(corpus.train))
    outputs = {name: agent.generate(source=sources, target=targets) for name, agent in evaluation.stages()}
    shown = list(zip(sources, targets, list(outputs.values())[-1], strict=True))
    outputs = {"Copy": sources} | outputs | other_systems(evaluation, listed, sources)
    columns = {name: evaluator.measure(texts) | reward(texts) for name, texts in outputs.items()}
    return Report({f"{len(sources):,} {split} sentences": columns}, rewrites=shown)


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
        """The metrics of an output for each source. BLEU is corpus BLEU, 0 to 100, on lower-cased Treebank tokens."""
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
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    # The empty n-gram is a regularised intercept. With two styles scikit-learn fits one weight vector where a softmax
    # has two, so the same penalty takes twice the C.
    features = CountVectorizer(analyzer=lambda words: ["", *words, *map(" ".join, pairwise(words))], binary=True)
    regression = LogisticRegression(
        C=2 if len(names) == 2 else 1, fit_intercept=False, class_weight="balanced", max_iter=1000
    )
    model = make_pipeline(features, regression)
    model.fit(tokenize([example.text for example in examples]), [names.index(example.style) for example in examples])
    return lambda texts: model.predict_proba(tokenize(texts))
