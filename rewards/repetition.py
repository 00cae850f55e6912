"""A penalty for saying the same thing again."""

import torch
from torch import Tensor
from torch.nn import functional

from textenv.errors import require
from textenv.plugins import Chunk, DenseReward
from textenv.states import State


class Repetition(DenseReward):
    """−1 for each token that completes an n-gram that the text already has, and 0 for any other."""

    unsafe_in_product = "it is a penalty, so add it instead."

    def __init__(self, n: int = 3) -> None:
        require(n >= 1, f"The n-gram order is 1 or more, not {n}.")
        self.n = n

    def advance(self, chunk: Chunk, state: State) -> tuple[Tensor, State]:
        episodes = chunk.episodes
        ids = functional.pad(episodes.ids, (self.n - 1, 0), value=-1)
        repeats = torch.arange(episodes.seq_len, device=ids.device) < chunk.positions[..., None]
        for offset in range(self.n):
            tokens = ids[:, offset : offset + episodes.seq_len]
            repeats &= tokens.gather(1, chunk.positions)[..., None] == tokens[:, None]
        return torch.where(repeats.any(-1), -1.0, 0.0), state
