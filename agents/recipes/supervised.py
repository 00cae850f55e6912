"""Supervised training: the order of the batches, and the update step of every supervised phase."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from textenv.backend import distributed
from textenv.backend.optimization import adamw, optimizer_step, schedule
from textenv.backend.seeding import seeded, seeded_per_process
from textenv.metrics.intervals import Metrics


class Batches:
    """The rows of each update, which depend on the seed and its number alone.

    Sentences of like length share a batch, which halves the padding.
    """

    def __init__(self, lengths: Tensor, size: int, seed: int, sorted_together: int = 4) -> None:
        self._lengths, self._size, self._seed = lengths, size, seed
        self._pool = size * sorted_together
        self.per_epoch = math.ceil(len(lengths) / size)
        self._epoch, self._batches = -1, list[Tensor]()

    def __getitem__(self, step: int) -> tuple[Tensor, float]:
        """This process's rows, and the weight of their mean loss."""
        epoch, index = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            size, lengths = self._size, self._lengths
            with seeded(self._seed, "epoch", epoch):
                pools = torch.randperm(len(lengths)).split(self._pool)
                batches = [rows for pool in pools for rows in pool[lengths[pool].argsort(stable=True)].split(size)]
                self._epoch, self._batches = epoch, [batches[i] for i in torch.randperm(len(batches)).tolist()]
        return distributed.share(self._batches[index])


class SupervisedTrainer:
    """Minimises a loss with AdamW, warm-up and decay. Update i depends on the seed, `phase` and i alone.

    `loss(step, rows, weight)` returns the loss to minimise and the metrics to log. `Batches` gives its last two.
    """

    def __init__(
        self,
        phase: str,
        parameters: Iterable[nn.Parameter],
        batches: Batches,
        loss: Callable[[int, Tensor, float], tuple[Tensor, Metrics]],
        *,
        steps: int,
        learning_rate: float,
        seed: int,
        weight_decay: float = 0.01,
        max_norm: float = 1.0,
    ) -> None:
        self.phase, self.steps, self.optimizer = phase, steps, adamw(parameters, weight_decay)
        self._batches, self._loss, self._seed = batches, loss, seed
        self._learning_rate, self._max_norm = learning_rate, max_norm

    def update(self, step: int) -> Metrics:
        """Take update number `step`, from 0, and return its metrics."""
        schedule(self.optimizer, self._learning_rate, step, self.steps)
        with seeded_per_process(self._seed, self.phase, step):
            loss, metrics = self._loss(step, *self._batches[step])
        optimizer_step(self.optimizer, loss, self._max_norm)
        return metrics
