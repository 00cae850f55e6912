"""The unguided LSTM language model."""

import torch
from torch import Tensor, nn

from textenv.backend.linear import Linear, linear
from textenv.networks.layers import Recurrence, SentenceDropout
from textenv.policies.base import Policy
from textenv.states import State
from textenv.tokenization.vocabulary import Vocabulary


class LstmPolicy(Policy):
    """One LSTM layer between an embedding and an output layer that share their weights."""

    def __init__(self, vocabulary: Vocabulary, width: int = 256, dropout: float = 0.5) -> None:
        super().__init__(vocabulary)
        self.hidden_size, self.config = width, {"width": width, "dropout": dropout}
        self.embedding = nn.Embedding(len(vocabulary), width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.bias = nn.Parameter(torch.zeros(len(vocabulary)))
        self.dropout = SentenceDropout(dropout)
        self.decoder = Recurrence(width, width)
        self.output = Linear(width, width)

    def start(self, latent: Tensor) -> State:
        zeros = latent.new_zeros(len(latent), self.hidden_size)
        return zeros, zeros

    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        outputs, state = self.decoder(self.dropout(self.embed(ids)), state)
        return self.output(self.dropout(outputs)), state

    def freeze_for_rl(self) -> None:
        """Freeze the tied embeddings, or Adam's rescaled steps drive unsampled words' probabilities to zero."""
        self.embedding.requires_grad_(False)

    def embed(self, ids: Tensor) -> Tensor:
        """Embed tokens (the paper's e(y)), scaled up because the tied output weights are too small as LSTM inputs.

        `ids` are (B, L) tokens, or (B, L, V) soft one-hot vectors.
        """
        return 4 * (ids @ self.embedding.weight if ids.is_floating_point() else self.embedding(ids))

    def logits(self, hidden: Tensor) -> Tensor:
        return linear(hidden, self.embedding.weight, self.bias.masked_fill(self.special, -torch.inf))
