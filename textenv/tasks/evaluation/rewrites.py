"""The measures that any rewrite has, whatever it was asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from textenv.data.corpus import letters_and_digits
from textenv.metrics.intervals import Metrics
from textenv.metrics.pretrained import Perplexity, SentenceEncoder, perplexity_of

Measure = Callable[[np.ndarray], Metrics]
"""The figures of the rows with these numbers."""


@dataclass(frozen=True)
class Judges:
    """The pre-trained models that measure fluency and meaning. Either may be missing."""

    perplexity: Perplexity | None = None
    encoder: SentenceEncoder | None = None

    def of(self, sources: Sequence[str], outputs: Sequence[str]) -> Measure:
        pairs = list(zip(sources, outputs, strict=True))
        means = {"unchanged": np.array([letters_and_digits(a) == letters_and_digits(b) for a, b in pairs])}
        if self.encoder:
            means["similarity"] = self.encoder.similarity(outputs, sources)
        lengths = np.array([(len(source), len(output)) for source, output in pairs])
        surprisals = self.perplexity.surprisal(outputs) if self.perplexity else None

        def measure(rows: np.ndarray) -> Metrics:
            metrics = {name: float(values[rows].mean()) for name, values in means.items()}
            metrics["length_ratio"] = float(lengths[rows, 1].sum() / lengths[rows, 0].sum())
            return metrics | ({} if surprisals is None else {"perplexity": perplexity_of(surprisals[rows])})

        return measure
