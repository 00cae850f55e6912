"""Maximum likelihood on real text: the first phase of both papers."""

from dataclasses import dataclass
from functools import partial

import torch
from torch.nn.utils import parametrize

from textenv.agents.recipes.phases import BestWeights, Phases
from textenv.agents.recipes.supervised import Batches, SupervisedTrainer
from textenv.backend import distributed
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.metrics.intervals import Metrics
from textenv.policies import Policy

MAX_STEPS = 10_000


@dataclass(frozen=True, kw_only=True)
class MleSettings:
    """How the policy learns from real text."""

    steps: int | None = None
    """Updates. The default is 12 passes over the data, but from 300 to 10,000; for a pre-trained model, one pass, but
    from 50 to 400."""
    batch_size: int = 64
    """Sentences in an update."""
    learning_rate: float | None = None
    """Peak learning rate. The default is 4e-3 for an LSTM, 2e-3 for a new Transformer, 1e-4 for a pre-trained one."""
    weight_decay: float | None = None
    """Weight decay of AdamW. The default is 200 over the updates in a pass, at most 1.5, since a small corpus needs
    more; for a Transformer, 0.1."""

    def __post_init__(self) -> None:
        require(self.batch_size >= 1 and (self.steps is None or self.steps >= 1), "MLE needs a step and a sentence.")
        rate = 1 if self.learning_rate is None else self.learning_rate
        require(rate > 0 and (self.weight_decay or 0) >= 0, "The MLE rates cannot be negative.")


class Pretrainer(SupervisedTrainer):
    """Trains a policy, and its guider if it has one, with cross-entropy on `real` (the simplification paper's L_c)."""

    def __init__(
        self, policy: Policy, real: Episodes, settings: MleSettings, seed: int, max_steps: int = MAX_STEPS
    ) -> None:
        self._policy, self._real = policy, real
        tokens_per_batch = min(len(real), settings.batch_size) * real.lengths.float().mean().item()
        if real.sources is None:
            batches = Batches(real.lengths, settings.batch_size, seed)
        else:  # Two lengths must both be alike, which takes a wider choice.
            batches = Batches(real.lengths + real.source_lengths, settings.batch_size, seed, sorted_together=32)
        if policy.pretrained:
            steps, rate, decay = min(max(batches.per_epoch, 50), 400), 1e-4, 0.1
        else:
            steps = min(max(12 * batches.per_epoch, 300), max_steps)
            rate, decay = (2e-3, 0.1) if policy.caches else (4e-3, min(1.5, 200 / batches.per_epoch))
        super().__init__(
            "mle",
            policy.parameters(),
            batches,
            partial(_likelihood_loss, policy, real, tokens_per_batch),
            steps=settings.steps or steps,
            learning_rate=settings.learning_rate or rate,
            seed=seed,
            weight_decay=decay if settings.weight_decay is None else settings.weight_decay,
            max_norm=5.0,
        )

    def run(self, phases: Phases, validation: Episodes) -> None:
        """Take all the updates that are left, and end with the weights that were best on `validation`."""
        policy = self._policy
        best = BestWeights(policy, "validation_nll", lambda: {"validation_nll": policy.held_out_nll(validation)})
        phases.run("mle", self.steps, self.update, {"policy": policy, "optimizer": self.optimizer}, best=best)
        policy.calibrate(self._real, validation)


def _likelihood_loss(
    policy: Policy, real: Episodes, tokens_per_batch: float, step: int, rows: torch.Tensor, weight: float
) -> tuple[torch.Tensor, Metrics]:
    """The negative log-likelihood and any auxiliary losses. The metrics are per token."""
    with policy.autocast(), parametrize.cached():
        likelihood = policy.train().likelihood(real[rows].trimmed().to(policy.device))
    policy.eval()
    losses = torch.stack([likelihood.nll, *likelihood.auxiliary.values()])
    metrics = dict(zip(["nll", *likelihood.auxiliary], (losses / likelihood.tokens).tolist(), strict=True))
    # A fixed divisor and a loose clip: else batches of short sentences weigh more, and the policy's texts shorten.
    return losses.sum() * distributed.size() * (weight > 0) / tokens_per_batch, metrics
