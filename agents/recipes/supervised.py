"""The order in which supervised training sees its examples."""

import math

import torch
from torch import Tensor

from textenv.backend import distributed
from textenv.backend.seeding import seeded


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
