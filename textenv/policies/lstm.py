"""The unguided LSTM language model."""

import torch
from torch import Tensor, nn

from textenv.backend.linear import Linear, derived, linear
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
        if self.training:
            outputs, state = self.decoder(self.dropout(self.embed(ids)), state)
            return self.output(self.dropout(outputs)), state
        outputs, state = self.decoder.read_tokens(ids, self.embed, self.special.shape[0], state)
        return self.output(outputs), state

    def freeze_for_rl(self) -> None:
        """Freeze the output layer, or Adam's rescaled steps drive unsampled words' probabilities to zero."""
        self.embedding.requires_grad_(False)
        self.bias.requires_grad_(False)

    @property
    def head_is_frozen(self) -> bool:
        return not (self.embedding.weight.requires_grad or self.bias.requires_grad)

    def frozen_head(self) -> Tensor | None:
        return self.embedding.weight if self.head_is_frozen else None

    def embed(self, ids: Tensor) -> Tensor:
        """Embed tokens (the paper's e(y)), scaled up because the tied output weights are too small as LSTM inputs."""
        return 4 * self.embedding(ids)

    def logits(self, hidden: Tensor) -> Tensor:
        weight, bias = derived(self, lambda: (self.embedding.weight, self.bias.masked_fill(self.special, -torch.inf)))
        return linear(hidden, weight, bias)
