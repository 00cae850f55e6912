"""The CNN that gives every prefix of a sentence its feature f_t."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from textenv.backend import distributed
from textenv.backend.linear import Linear, linear
from textenv.networks.layers import windows
from textenv.states import State
from textenv.tokenization.vocabulary import Vocabulary

_WINDOW = 3
_MOMENTUM = 0.02


class PrefixEncoder(nn.Module):
    """A causal convolution with cumulative max pooling: one pass encodes all prefixes, and a step is O(1).

    Features are standardised, because the cosine of any two raw ones is high. `losses` explains how they are trained.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, vocabulary: Vocabulary, width: int) -> None:
        super().__init__()
        self.eos_id, self.width = vocabulary.eos_id, width
        self.embedding = nn.Embedding(len(vocabulary), width)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.convolution = Linear(_WINDOW * width, width)
        self.next_word = nn.Embedding.from_pretrained(torch.zeros(len(vocabulary), width), freeze=False)
        self.in_order = nn.Linear(width, 1)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def start(self, count: int) -> State:
        recent = torch.full((count, _WINDOW - 1), self.eos_id, device=self.mean.device)
        return recent, self.mean.new_zeros(count, self.width)

    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, L) tokens → (B, L, width) the feature of the prefix that ends at each, and the state after them."""
        recent, peak = state
        ids = torch.cat([recent, ids], dim=1)
        pooled = _running_maximum(self._ngrams(ids), peak)
        return (pooled - self.mean) * (self.variance + 1e-4).rsqrt(), (ids[:, 1 - _WINDOW :], pooled[:, -1])

    def losses(self, inputs: Tensor, written: Tensor) -> dict[str, Tensor]:
        """Compute auxiliary losses on (B, T + 1) real ids, start token first, and update the running statistics.

        The autoencoder alone leaves the features almost blind to word order. So each n-gram also predicts the next
        word, among the batch's words, and whether it is from real text or from the same words scrambled.
        """
        is_word = functional.pad(written, (1, 0)) & (inputs != self.eos_id)
        words = inputs[is_word]
        scrambled = inputs.masked_scatter(is_word, words[torch.randperm(len(words), device=words.device)])
        recent, peak = self.start(2 * len(inputs))
        ngrams = self._ngrams(torch.cat([recent, torch.cat([inputs, scrambled])], dim=1))
        with torch.no_grad():
            variance, mean = torch.var_mean(_running_maximum(ngrams, peak)[:, 1:][written.repeat(2, 1)], dim=0)
            variance, mean = distributed.mean(torch.stack([variance, mean]))
            self.mean.lerp_(mean, _MOMENTUM)
            self.variance.lerp_(variance, _MOMENTUM)
        real, fake = self.in_order(ngrams)[:, 1:, 0].float().chunk(2)
        candidates, targets = inputs[:, 1:][written].unique(return_inverse=True)
        logits = linear(ngrams[: len(inputs), :-1][written], self.next_word(candidates), None)
        return {
            "word_order": -((functional.logsigmoid(real) + functional.logsigmoid(-fake)) * written).sum(),
            "next_word": functional.cross_entropy(logits, targets, reduction="sum") / 2,
        }

    def _ngrams(self, ids: Tensor) -> Tensor:
        return self.convolution(windows(self.embedding(ids), _WINDOW)).relu()


def _running_maximum(values: Tensor, peak: Tensor) -> Tensor:
    """(B, L, width) and the (B, width) maximum so far → (B, L, width). On a CPU, a loop beats `cummax`."""
    if not values.is_cpu:
        return values.cummax(1).values.maximum(peak[:, None])
    return torch.stack([peak := peak.maximum(column) for column in values.unbind(1)], dim=1)
