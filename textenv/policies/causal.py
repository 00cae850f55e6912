"""Any Hugging Face causal language model as a policy."""

import torch
from torch import Tensor

from textenv.backend import huggingface
from textenv.episodes import Episodes
from textenv.policies.transformer import TransformerPolicy, cache_of, tensors_of
from textenv.states import State

_TOKENS_BETWEEN_TRIMS = 16


class CausalPolicy(TransformerPolicy):
    """It reads a source, if it has one, as the beginning of its text.

    The state is the (B, T) mask of the cache, the target's shift, and each layer's keys and values.
    """

    auto_class = "AutoModelForCausalLM"
    sides = ("",)

    @property
    def window(self) -> int:
        return huggingface.window_of(self.model) // (2 if self.goal else 1)

    def start(self, latent: Tensor) -> State:
        empty = latent.new_zeros(len(latent), 0, 0, 0, dtype=torch.bfloat16)
        shift = latent.new_zeros(len(latent), 1, self.model.get_input_embeddings().embedding_dim)
        return latent.new_zeros(len(latent), 0, dtype=torch.bool), shift, *[empty] * (2 * self.layers)

    def begin(self, episodes: Episodes, latent: Tensor) -> State:
        state = self.start(latent)
        if not self.goal:
            return state
        embeddings, mask, shift = self._read_sources(episodes, closed=False)
        order = mask.byte().argsort(dim=1, stable=True)
        embeddings, mask = embeddings.take_along_dim(order[..., None], dim=1), mask.gather(1, order)
        return mask, shift, *self._advance(embeddings, mask, ())[1]

    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        mask, shift, *cached = state
        if self.opening:
            first = ~mask.any(1, keepdim=True) & (torch.arange(ids.shape[1], device=ids.device) == 0)
            ids = ids.masked_fill(first, self.opening[0])
        if mask.shape[1] % _TOKENS_BETWEEN_TRIMS == 1:  # Rows that restart leave columns that no row uses.
            unused = mask.shape[1] - int(mask.sum(1).max())
            mask, cached = mask[:, unused:], [tensor[:, :, unused:] for tensor in cached]
        earlier = tuple(cached) if mask.shape[1] else ()
        mask = torch.constant_pad_nd(mask, (0, ids.shape[1]), True)
        hidden, cache = self._advance(self._embed(ids) + shift, mask, earlier)
        return hidden, (mask, shift, *cache)

    def _advance(self, embeddings: Tensor, mask: Tensor, cached: State) -> tuple[Tensor, State]:
        # A row that has ended may be fed on past the last position, until it is dropped.
        positions = (mask.cumsum(1) - 1).clamp(0, huggingface.window_of(self.model) + 1)[:, -embeddings.shape[1] :]
        inputs = {"inputs_embeds": embeddings, "attention_mask": mask, "position_ids": positions}
        hidden, cache = self._run(**inputs, cache=cache_of(cached))
        return hidden, tensors_of(cache)
