"""The classifier that tells real sentences from generated ones."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from textenv.episodes import Episodes
from textenv.networks.layers import Linear, SentenceDropout, windows
from textenv.vocabulary import Vocabulary

_WINDOW = 4


class SentenceClassifier(nn.Module):
    """A convolution over words, pooled over the sentence by its maximum and by its mean. It never sees padding.

    Attributes:
        updates: How many gradient steps it has had.
    """

    updates: Tensor

    def __init__(self, vocabulary: Vocabulary, width: int = 256, dropout: float = 0.3) -> None:
        super().__init__()
        self.vocabulary, self.config = vocabulary, {"width": width, "dropout": dropout}
        self.embedding = nn.Embedding(len(vocabulary), width)
        self.dropout = SentenceDropout(dropout)
        self.convolution = Linear(_WINDOW * width, width)
        self.head = nn.Linear(2 * width, 1)
        self.register_buffer("updates", torch.tensor(0))

    def forward(self, episodes: Episodes) -> Tensor:
        """(B,) the log-odds that each text is real."""
        return episodes.per_token(lambda rows, bucket: self._log_odds(bucket) * bucket.last).sum(1)

    def _log_odds(self, episodes: Episodes) -> Tensor:
        ids = functional.pad(episodes.ids, (_WINDOW - 1, 0), value=self.vocabulary.eos_id)
        real = episodes.positions < episodes.lengths[:, None]
        features = self.convolution(windows(self.dropout(self.embedding(ids)), _WINDOW)).relu() * real[..., None]
        pooled = torch.cat([features.amax(1), features.sum(1) / episodes.lengths[:, None]], dim=1)
        return self.head(pooled)
