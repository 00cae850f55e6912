"""The generator of the guider paper's style transfer (section 4 of Zhang et al. 2020)."""

import math

import torch
from torch import Tensor, nn

from textenv.episodes import Episodes
from textenv.networks.goal import Goal
from textenv.policies.lstm import LstmPolicy
from textenv.policies.rewriter import GuidedRewriter
from textenv.states import State
from textenv.tokenization.vocabulary import Vocabulary

_KEPT_AT_FIRST = 0.8


class StyleRewriter(GuidedRewriter):
    """A rewriter whose code, s_0(X), holds some of the source's tokens. It must fill in the rest from the label.

    The code is the sum of those tokens' embeddings, each rolled by its position, and it is rolled back by one at each
    step. So the decoder finds its place without help from its own last word, and can change a word and go on copying.

    Attributes:
        selector: Chooses the code's tokens. While it is frozen, as at first, it leaves out a random fifth in training.
    """

    def __init__(
        self, vocabulary: Vocabulary, goal: Goal, width: int = 256, dropout: float = 0.1, guided: bool = True
    ) -> None:
        super().__init__(vocabulary, goal, width, dropout, guided)
        self.selector = nn.Linear(2 * width, 1).requires_grad_(False)
        nn.init.zeros_(self.selector.weight)
        nn.init.constant_(self.selector.bias, math.log(_KEPT_AT_FIRST / (1 - _KEPT_AT_FIRST)))

    def selection(self, episodes: Episodes) -> tuple[Tensor, Tensor]:
        """(B, S) the sources with their end tokens, and the probability that the code holds each token."""
        vocabulary, lengths = self.vocabulary, episodes.source_lengths[:, None]
        ids = torch.constant_pad_nd(episodes.source_ids, (0, 1), vocabulary.pad_id)[:, : int(lengths.max()) + 1]
        ids = ids.scatter(1, lengths, vocabulary.eos_id)
        embeddings = self.embed(ids).detach()
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.selector.weight.requires_grad):
            context, _ = self.encoder(embeddings, LstmPolicy.start(self, lengths.float()))
            kept = self.selector(torch.cat([context, embeddings], dim=2))[..., 0].float().sigmoid()
        is_word = torch.arange(ids.shape[1], device=ids.device) < lengths
        return ids, kept.where(is_word, ids == vocabulary.eos_id)

    def encode(self, episodes: Episodes) -> Tensor:
        """In training the tokens are drawn, with a straight-through gradient. Otherwise the likely ones are held."""
        ids, kept = self.selection(episodes)
        held = (torch.rand_like(kept) < kept) + (kept - kept.detach()) if self.training else kept > 0.5
        return _rolled(self.dropout(self.embed(ids)) * held[..., None], -1).sum(1)

    def start_from(self, code: Tensor, label: Tensor) -> State:
        """With no guider, the label's embedding takes its place in the state, and is added to every input."""
        if self.guided:
            return super().start_from(code, label)
        return code, *super().start_from(code, label)[1:], self.label(label).float()

    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        code, embeddings = state[0], self.dropout(self.embed(ids))
        aligned = _rolled(code[:, None].expand_as(embeddings), 1)
        inputs = embeddings + aligned if self.guided else embeddings + aligned + state[3][:, None]
        outputs, decoder_state = self.decoder(inputs, state[1:3])
        hidden, guider_state = self._gated(self.output(self.dropout(outputs)) + aligned, ids, state[3:])
        return hidden, (code.roll(-ids.shape[1], 1), *decoder_state, *guider_state)


def _rolled(vectors: Tensor, direction: int) -> Tensor:
    """(B, L, width), with the vector at each position t rolled left by `direction` × t."""
    positions, entries = (torch.arange(size, device=vectors.device) for size in vectors.shape[1:])
    return vectors.gather(2, ((entries + direction * positions[:, None]) % len(entries)).expand_as(vectors))
