"""Maximum likelihood on real text: the first phase of Algorithm 1."""

import math
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from textenv.agents.optimization import descend
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks import Policy
from textenv.seeding import seeded

_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 12, 300, 10_000
_WARM_UP = 50
_BATCHES_SORTED_TOGETHER = 4


@dataclass(frozen=True, kw_only=True)
class MleSettings:
    """How the policy is pre-trained."""

    steps: int | None = None
    """Updates. The default is 12 passes over the data, but from 300 to 10,000 updates."""
    batch_size: int = 64
    """Sentences in an update."""
    learning_rate: float = 4e-3
    """AdamW's highest. It falls to 0 over the last 70% of the updates."""
    weight_decay: float | None = None
    """AdamW's. The default is 200 over the updates in a pass, at most 1.5: a small corpus needs more."""

    def __post_init__(self) -> None:
        require(self.batch_size >= 1 and (self.steps is None or self.steps >= 1), "MLE needs a step and a sentence.")
        require(self.learning_rate > 0 and (self.weight_decay or 0) >= 0, "The MLE rates cannot be negative.")


class Pretrainer:
    """Fits a policy, and its guider if it has one, to `real`. Update i depends on the seed and i alone.

    Attributes:
        steps: How many updates the schedule has.
    """

    def __init__(self, policy: Policy, real: Episodes, settings: MleSettings, seed: int) -> None:
        self._policy, self._real, self._settings, self._seed = policy, real, settings, seed
        self._per_epoch = math.ceil(len(real) / settings.batch_size)
        self.steps = settings.steps or min(max(_EPOCHS * self._per_epoch, _FEWEST_STEPS), _MOST_STEPS)
        decay = min(1.5, 200 / self._per_epoch) if settings.weight_decay is None else settings.weight_decay
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in policy.parameters() if weight.ndim > 1], "weight_decay": decay},
            {"params": [bias for bias in policy.parameters() if bias.ndim == 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
        self._tokens_per_batch = min(len(real), settings.batch_size) * real.lengths.float().mean().item()
        self._epoch, self._batches = -1, list[Tensor]()

    def update(self, step: int) -> dict[str, float]:
        """Take update number `step`, from 0, and return its losses for each token."""
        share = min((step + 1) / _WARM_UP, 1, (self.steps - step) / (0.7 * self.steps))
        for group in self.optimizer.param_groups:
            group["lr"] = share * self._settings.learning_rate
        batch = self._real[self._rows(step)].trimmed().to(self._policy.device)
        with seeded(self._seed, "mle", step), self._policy.computing():
            likelihood = self._policy.train().likelihood(batch)
        self._policy.eval()
        losses = torch.stack([likelihood.nll, *likelihood.auxiliary.values()])
        # A fixed divisor and a loose clip: else batches of short sentences weigh more, and the policy writes short.
        descend(self.optimizer, losses.sum() / self._tokens_per_batch, max_norm=5.0)
        return dict(zip(["nll", *likelihood.auxiliary], (losses / likelihood.tokens).tolist(), strict=True))

    def _rows(self, step: int) -> Tensor:
        """Sentences of like length share a batch, which halves the padding."""
        epoch, index = divmod(step, self._per_epoch)
        if epoch != self._epoch:
            size, lengths = self._settings.batch_size, self._real.lengths
            with seeded(self._seed, "epoch", epoch):
                pools = torch.randperm(len(lengths)).split(size * _BATCHES_SORTED_TOGETHER)
                batches = [rows for pool in pools for rows in pool[lengths[pool].argsort(stable=True)].split(size)]
                self._epoch, self._batches = epoch, [batches[i] for i in torch.randperm(len(batches)).tolist()]
        return self._batches[index]


class BestWeights:
    """A copy of a policy's weights from when its validation loss was lowest."""

    def __init__(self) -> None:
        self.loss, self.weights = math.inf, dict[str, Tensor]()

    def offer(self, policy: Policy, loss: float) -> None:
        require(math.isfinite(loss), "Pre-training diverged. Lower the learning rate.")
        if loss < self.loss:
            self.loss, self.weights = loss, deepcopy(policy.state_dict())

    def state_dict(self) -> dict[str, Any]:
        return {"loss": self.loss, "weights": self.weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loss, self.weights = state["loss"], state["weights"]
