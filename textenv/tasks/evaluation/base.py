"""What `Task.evaluate` takes and returns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from textenv.data import Corpus
from textenv.data.corpus import letters_and_digits
from textenv.episodes import Episodes
from textenv.metrics.entailment import EntailmentModel
from textenv.metrics.intervals import Metrics
from textenv.metrics.pretrained import Perplexity, SentenceEncoder, perplexity_of
from textenv.plugins import Reward
from textenv.runs import Run

_BATCH_SIZE = 256


@dataclass(frozen=True)
class Judges:
    """The pre-trained models that measure fluency and meaning. Any may be missing."""

    perplexity: Perplexity | None = None
    encoder: SentenceEncoder | None = None
    entailment: EntailmentModel | None = None

    def of(self, sources: Sequence[str], outputs: Sequence[str]) -> Callable[[np.ndarray], Metrics]:
        """A function from row numbers to the metrics that any rewrite has, whatever its target."""
        pairs = list(zip(sources, outputs, strict=True))
        means = {"unchanged": np.array([letters_and_digits(a) == letters_and_digits(b) for a, b in pairs])}
        if self.encoder:
            means["similarity"] = self.encoder.similarity(outputs, sources)
        if self.entailment:
            means["entailed"], means["entails"] = self.entailment.both_ways(sources, outputs).T
        lengths = np.array([(len(source), len(output)) for source, output in pairs])
        surprisals = self.perplexity.surprisal(outputs) if self.perplexity else None

        def measure(rows: np.ndarray) -> Metrics:
            metrics = {name: float(values[rows].mean()) for name, values in means.items()}
            metrics["length_ratio"] = float(lengths[rows, 1].sum() / lengths[rows, 0].sum())
            return metrics | ({} if surprisals is None else {"perplexity": perplexity_of(surprisals[rows])})

        return measure


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """What to evaluate, and on what. The fields that are not listed here are the flags of `textenv evaluate`.

    Attributes:
        runs: The run to evaluate, then those to compare it with.
        agents: Yields a name and an agent for each run.
        stages: The same, with the first run last: before RL, after it, and with the controller if that is asked for.
        reward: Given a task's `make_reward` and episodes to try it on, returns the reward to report, if there is one.
        notify: Called with what the user should know.
    """

    runs: Sequence[Run]
    corpus: Corpus
    split: str
    agents: Callable[[], Iterable[tuple[str, Any]]]
    stages: Callable[[], Iterable[tuple[str, Any]]]
    reward: Callable[[Callable[[str], Reward], Episodes], Reward | None]
    notify: Callable[[str], None]
    judges: Judges
    device: torch.device
    number: int | None
    temperatures: Sequence[float]
    self_bleu: float | None
    outputs: Sequence[str]
    second_estimator: str | None
    classifier: str | None
    seed: int


@dataclass(frozen=True)
class Report:
    """The results of an evaluation. Each task fills in the parts that it has.

    Attributes:
        tables: Metrics, by table title and then by column.
        json: The results as one JSON object, if that is not `tables`.
        description: The data that all the tables are about.
        sweeps: Each run's metrics at each temperature.
        real: The same metrics for the training text.
        samples: Episodes to show under each heading, with the token rewards of `reward`.
        rewrites: Examples to show, each a source, a target and an output.
        hard_words: For each of `rewrites`, the words to mark. If there are any, a rewrite is shown beside its source.
        levels: The levels that each system reached when it was asked for `targets`.
    """

    tables: dict[str, dict[str, Metrics]]
    json: dict[str, Any] | None = None
    description: str = ""
    sweeps: dict[str, list[Metrics]] = field(default_factory=dict)
    real: Metrics = field(default_factory=dict)
    samples: dict[str, Episodes] = field(default_factory=dict)
    reward: Reward | None = None
    rewrites: Sequence[tuple[str, str, str]] = ()
    hard_words: Sequence[set[str]] = ()
    targets: Sequence[float] = ()
    levels: dict[str, list[float]] = field(default_factory=dict)


def mean_reward(reward: Reward | None, episodes: Episodes) -> dict[str, float]:
    if reward is None:
        return {}
    batches = (episodes[first : first + _BATCH_SIZE].trimmed() for first in range(0, len(episodes), _BATCH_SIZE))
    return {"reward": torch.cat([reward.score(batch).total for batch in batches]).mean().item()}
