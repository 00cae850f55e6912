"""The classifier that tells real sentences from generated ones, or one style from another."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from textenv.backend.linear import Linear
from textenv.episodes import Episodes
from textenv.networks.layers import SentenceDropout, windows
from textenv.tokenization.vocabulary import Vocabulary

_WINDOW = 4


class SentenceClassifier(nn.Module):
    """A convolution over words, with max and mean pooling over the sentence. Padding is masked out.

    Attributes:
        styles: Its classes. With none, it tells real text from generated.
        updates: How many gradient steps it has had.
    """

    updates: Tensor

    def __init__(
        self, vocabulary: Vocabulary, width: int = 256, dropout: float = 0.3, styles: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.vocabulary, self.styles = vocabulary, list(styles)
        self.config = {"width": width, "dropout": dropout, "styles": self.styles}
        self.embedding = nn.Embedding(len(vocabulary), width)
        self.dropout = SentenceDropout(dropout)
        self.convolution = Linear(_WINDOW * width, width)
        self.head = nn.Linear(2 * width, len(styles) or 1)
        self.register_buffer("updates", torch.tensor(0))

    def forward(self, episodes: Episodes) -> Tensor:
        """(B,) the log-odds that each text is real."""
        return episodes.per_token(lambda rows, bucket: self.logits(bucket.ids, bucket.lengths) * bucket.last).sum(1)

    def logits(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """(B, T) ids, or (B, T, width) in place of their embeddings → (B, classes)."""
        embeddings = tokens if tokens.is_floating_point() else self.embedding(tokens)
        before = self.embedding.weight[self.vocabulary.eos_id].expand(len(tokens), _WINDOW - 1, -1)
        real = torch.arange(tokens.shape[1], device=tokens.device) < lengths[:, None]
        inputs = windows(self.dropout(torch.cat([before, embeddings], dim=1)), _WINDOW)
        features = self.convolution(inputs).relu() * real[..., None]
        return self.head(torch.cat([features.amax(1), features.sum(1) / lengths[:, None]], dim=1))
