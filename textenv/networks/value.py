"""The controller's value function."""

import torch
from torch import Tensor, nn

from textenv.episodes import Episodes
from textenv.networks.layers import Recurrence
from textenv.states import State
from textenv.tokenization.vocabulary import Vocabulary


class PrefixValue(nn.Module):
    """An LSTM that predicts, after each token, the episode's remaining return.

    If it `rewrites`, it starts from the source's mean embedding and the target.
    """

    def __init__(self, vocabulary: Vocabulary, width: int = 64, rewrites: bool = False) -> None:
        super().__init__()
        self.vocabulary, self.config, self.width = vocabulary, {"width": width, "rewrites": rewrites}, width
        self.embedding = nn.Embedding(len(vocabulary), width)
        nn.init.normal_(self.embedding.weight, std=0.3)
        self.recurrence = Recurrence(width, width)
        self.head = nn.Linear(width, 1)
        self.initial = nn.Linear(width + 1, 2 * width) if rewrites else None

    def start(self, episodes: Episodes) -> State:
        if self.initial is None:
            zeros = self.head.weight.new_zeros(len(episodes), self.width)
            return zeros, zeros
        real = (episodes.source_ids != self.vocabulary.pad_id)[..., None]
        source = (self.embedding(episodes.source_ids) * real).sum(1) / real.sum(1)
        return self.initial(torch.cat([source, episodes.target_values[:, None].asinh()], dim=1)).chunk(2, dim=1)

    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, L) tokens → (B, L) values, and the state after them."""
        outputs, state = self.recurrence(self.embedding(ids), state)
        return self.head(outputs)[..., 0], state
