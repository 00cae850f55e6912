"""Maximum likelihood on real text: the first phase of both papers."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from textenv.agents.recipes.phases import BestWeights, Phases
from textenv.agents.recipes.supervised import Batches
from textenv.backend import distributed
from textenv.backend.optimization import adamw, optimizer_step, schedule
from textenv.backend.seeding import seeded_per_process
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.policies import Policy

MOST_STEPS = 10_000


@dataclass(frozen=True, kw_only=True)
class MleSettings:
    """How the policy learns from real text."""

    steps: int | None = None
    """Updates. The default is 12 passes over the data, but from 300 to 10,000; for a pre-trained model, one pass, but
    from 50 to 400."""
    batch_size: int = 64
    """Sentences in an update."""
    learning_rate: float | None = None
    """AdamW's highest. The default is 4e-3 for an LSTM, 2e-3 for a new Transformer and 1e-4 for a pre-trained one."""
    weight_decay: float | None = None
    """AdamW's. The default is 200 over the updates in a pass, at most 1.5, since a small corpus needs more; for a
    Transformer, 0.1."""

    def __post_init__(self) -> None:
        require(self.batch_size >= 1 and (self.steps is None or self.steps >= 1), "MLE needs a step and a sentence.")
        rate = 1 if self.learning_rate is None else self.learning_rate
        require(rate > 0 and (self.weight_decay or 0) >= 0, "The MLE rates cannot be negative.")


class _Defaults(NamedTuple):
    steps: int
    learning_rate: float
    weight_decay: float


def _defaults(policy: Policy, per_epoch: int, most: int) -> _Defaults:
    if policy.pretrained:
        return _Defaults(min(max(per_epoch, 50), 400), 1e-4, 0.1)
    steps = min(max(12 * per_epoch, 300), most)
    return _Defaults(steps, 2e-3, 0.1) if policy.caches else _Defaults(steps, 4e-3, min(1.5, 200 / per_epoch))


class Pretrainer:
    """Fits a policy, and its guider if it has one, to `real`. Update i depends on the seed and i alone.

    Attributes:
        steps: How many updates the schedule has.
    """

    def __init__(
        self, policy: Policy, real: Episodes, settings: MleSettings, seed: int, most: int = MOST_STEPS
    ) -> None:
        self._policy, self._real, self._seed = policy, real, seed
        if real.sources is None:
            self._batches = Batches(real.lengths, settings.batch_size, seed)
        else:  # Two lengths must both be alike, which takes a wider choice.
            self._batches = Batches(real.lengths + real.source_lengths, settings.batch_size, seed, sorted_together=32)
        defaults = _defaults(policy, self._batches.per_epoch, most)
        self.steps, self._rate = settings.steps or defaults.steps, settings.learning_rate or defaults.learning_rate
        decay = defaults.weight_decay if settings.weight_decay is None else settings.weight_decay
        self.optimizer = adamw(policy.parameters(), decay)
        self._tokens_per_batch = min(len(real), settings.batch_size) * real.lengths.float().mean().item()

    def update(self, step: int) -> dict[str, float]:
        """Take update number `step`, from 0, and return its losses for each token."""
        schedule(self.optimizer, self._rate, step, self.steps)
        rows, weight = self._batches[step]
        batch = self._real[rows].trimmed().to(self._policy.device)
        with seeded_per_process(self._seed, "mle", step), self._policy.autocast():
            likelihood = self._policy.train().likelihood(batch)
        self._policy.eval()
        losses = torch.stack([likelihood.nll, *likelihood.auxiliary.values()])
        total = losses.sum() * distributed.size() * (weight > 0)
        # A fixed divisor and a loose clip: else batches of short sentences weigh more, and the policy writes short.
        optimizer_step(self.optimizer, total / self._tokens_per_batch, max_norm=5.0)
        return dict(zip(["nll", *likelihood.auxiliary], (losses / likelihood.tokens).tolist(), strict=True))

    def run(self, phases: Phases, validation: Episodes) -> None:
        """Take all the updates that are left, and end with the weights that were best on `validation`."""
        policy = self._policy
        best = BestWeights(policy, "validation_nll", lambda: {"validation_nll": policy.held_out_nll(validation)})
        phases.run("mle", self.steps, self.update, {"policy": policy, "optimizer": self.optimizer}, best=best)
        policy.calibrate(self._real, validation)
