"""Metrics of generated text."""

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from textenv.data import GRAMMAR, Corpus
from textenv.data.corpus import spread
from textenv.data.grammar import is_valid
from textenv.episodes import Episodes
from textenv.metrics import References, copy_shares, distinct, tokenize
from textenv.metrics.intervals import Metrics
from textenv.metrics.pretrained import Perplexity, SentenceEncoder, frechet_distance
from textenv.policies import Policy
from textenv.tasks.evaluation.base import Evaluation, Report, mean_reward

if TYPE_CHECKING:
    from textenv.tasks.base import Task

_SAMPLES, _SAMPLES_SHOWN = 10_000, 12
ORDERS = (2, 3, 4, 5)
_PERPLEXITY_TEXTS, _FRECHET_TEXTS = 500, 2000


def evaluate_generation(task: "Task", evaluation: Evaluation) -> Report:
    """Measure each run's samples at each temperature, beside the training text."""
    agents, corpus, judges = dict(evaluation.agents()), evaluation.corpus, evaluation.judges
    agent = next(iter(agents.values()))
    evaluator = Evaluator(corpus, evaluation.split, judges.perplexity, judges.encoder)
    number = evaluation.number or evaluator.comparable(_SAMPLES)
    if (fewer := evaluator.comparable(number)) < number:
        evaluation.notify(
            f"The training text has only {fewer:,} sentences, so its self-BLEU is lower. To compare, use -n {fewer}."
        )

    def episodes(texts: list[str]) -> Episodes:
        return Episodes.from_texts(task.vocabulary, texts).to(agent.device)

    def measure(texts: list[str]) -> Metrics:
        return evaluator.measure(texts) | mean_reward(reward, episodes(texts))

    with_data = type(task)(tokenizer=task.run, data=corpus if corpus.train else None)
    reward = evaluation.reward(with_data.make_reward, episodes(evaluator.held_out[:2]))
    real = evaluator.real(number)
    level = real.get("self_bleu_4") if evaluation.self_bleu is None else evaluation.self_bleu
    results, sweeps, tables = {}, {}, {}
    for name, each in agents.items():
        evaluation.notify(f"Sampling from {name}")
        sweeps[name] = sweep = [
            {"temperature": t, **measure(each.generate(number, temperature=t, seed=evaluation.seed))}
            for t in evaluation.temperatures
        ]
        likelihood, matched = evaluator.likelihood(each.policy, each.max_length), at_self_bleu(sweep, level)
        if level is not None and not matched:
            evaluation.notify(f"Its sweep does not reach a self-BLEU-4 of {level:.3f}. Try other --temperatures.")
        results[name] = {**likelihood, "sweep": sweep, "matched": matched}
        tables[name] = _columns(sweep, likelihood, matched, real)
    texts = {f"Temperature {t:g}": agent.generate(_SAMPLES_SHOWN, temperature=t) for t in evaluation.temperatures}
    texts[f"Real {evaluator.split} text"] = evaluator.held_out[:_SAMPLES_SHOWN]
    shown = {heading: episodes(each) for heading, each in texts.items()}
    json = {"data": corpus.source, "split": evaluator.split, "references": len(evaluator.held_out)}
    return Report(tables, json | {"real": real, "runs": results}, evaluator.description, sweeps, real, shown, reward)


def _columns(sweep: list[Metrics], likelihood: Metrics, matched: Metrics | None, real: Metrics) -> dict[str, Metrics]:
    columns = {f"T = {p['temperature']:g}": p | (likelihood if p["temperature"] == 1 else {}) for p in sweep}
    return columns | ({f"T ≈ {matched['temperature']:.2f}": matched} if matched else {}) | {"Training text": real}


class Evaluator:
    """Measures texts against one held-out split of a corpus.

    BLEU rises and falls with the number of references, and self-BLEU and distinct-n with the number of texts. Compare
    them only at equal counts. Perplexity is of 500 texts, and the Fréchet distance is between 2,000 of each kind.
    """

    def __init__(
        self, corpus: Corpus, split: str, perplexity: Perplexity | None = None, encoder: SentenceEncoder | None = None
    ) -> None:
        self.corpus, self.split, self.held_out = corpus, split, corpus.split(split)
        self._references = References(tokenize(self.held_out), max(ORDERS))
        self._perplexity, self._encoder = perplexity, encoder if len(self.held_out) > 1 else None
        self._embedded = self._encoder(spread(self.held_out, _FRECHET_TEXTS)) if self._encoder else np.zeros(0)

    @property
    def description(self) -> str:
        name = "The built-in grammar (synthetic)" if self.corpus.source == GRAMMAR else self.corpus.source
        return f"{name}, against {len(self.held_out):,} {self.split} sentences"

    def comparable(self, count: int) -> int:
        """`count`, or the number of training sentences if that is much lower: their self-BLEU is the baseline."""
        return count if len(self.corpus.train) >= 0.9 * count else max(2, len(self.corpus.train))

    def measure(self, texts: Sequence[str]) -> Metrics:
        words = tokenize(texts)
        quality, likeness = self._references.bleu(words).mean(0), References(words, max(ORDERS)).self_bleu().mean(0)
        metrics: Metrics = {"texts": len(texts)}
        if self.corpus.source == GRAMMAR:
            metrics["valid"] = fmean(map(is_valid, texts))
        metrics |= {f"bleu_{n}": float(quality[n - 1]) for n in ORDERS}
        metrics |= {f"self_bleu_{n}": float(likeness[n - 1]) for n in ORDERS}
        metrics |= {f"distinct_{n}": distinct(words, n) for n in (1, 2, 3)}
        metrics["length"] = fmean(map(len, words))
        metrics["copies"], metrics["near_copies"] = copy_shares(texts, self.corpus.train)
        if self._perplexity:
            metrics["perplexity"] = self._perplexity(spread(texts, _PERPLEXITY_TEXTS))
        if self._encoder:
            metrics["frechet"] = frechet_distance(self._encoder(spread(texts, _FRECHET_TEXTS)), self._embedded)
        return metrics

    def real(self, count: int) -> Metrics:
        """The metrics of `count` training sentences, less those that say that they are copies."""
        texts = spread(self.corpus.train, count)
        metrics = self.measure(texts) if len(texts) > 1 else {}
        return {name: value for name, value in metrics.items() if not name.endswith("copies")}

    def likelihood(self, policy: Policy, max_length: int) -> Metrics:
        """Held-out nats for each token (a bound, with a latent), and the share of tokens that it could not score."""
        real = Episodes.from_texts(policy.vocabulary, self.held_out, max_length).to(policy.device)
        if not len(real):
            return {}
        return {"nll": policy.held_out_nll(real), "unknown": 1 - float(policy.scored(real).sum() / real.lengths.sum())}


def at_self_bleu(sweep: Sequence[Metrics], level: float | None) -> Metrics | None:
    """Every metric of a temperature sweep, interpolated where self-BLEU-4 is `level`. None if it never gets there."""
    points = sorted(sweep, key=lambda point: point["self_bleu_4"])
    likeness = [point["self_bleu_4"] for point in points]
    if level is None or not likeness[0] <= level <= likeness[-1]:
        return None
    return {name: float(np.interp(level, likeness, [point[name] for point in points])) for name in points[0]}
