"""Any Hugging Face causal language model as a policy."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from textenv.backend import huggingface
from textenv.backend.precision import Precision
from textenv.episodes import Episodes
from textenv.policies.transformer import TransformerPolicy
from textenv.states import State, take_rows

_TOKENS_BETWEEN_TRIMS = _COLUMNS_RESERVED = 16
_GRAPH_WIDTHS = 64
"""A graph is recorded for each width of cache, so those are multiples of this."""


class CausalPolicy(TransformerPolicy):
    """It reads a source, if it has one, as the beginning of its text.

    The state is the (B, T) mask of the cache, the target's shift, and each layer's keys and values. A model with
    another kind of state, as Mamba has, keeps its ids there instead, and reads them all again at each token.
    """

    auto_class = "AutoModelForCausalLM"
    sides = ("",)
    _checkpoints = False
    _graph_caches: Sequence[Tensor] = ()

    @property
    def window(self) -> int:
        return huggingface.window_of(self.network) // (2 if self.goal else 1)

    @property
    def start_id(self) -> int:
        """What the model reads before a text that has no prompt."""
        return getattr(self.vocabulary, "start_id", self.opening[0] if self.opening else self.vocabulary.eos_id)

    def use_precision(self, precision: Precision) -> None:
        """Off a CPU it also takes up SDPA. Agents call this once the policy is on its device."""
        super().use_precision(precision)
        if not self.special.is_cpu:
            huggingface.use_fused_attention(self.network)

    def use_checkpointing(self) -> None:
        if self.goal:
            super().use_checkpointing()
        self._checkpoints = True

    def start(self, latent: Tensor) -> State:
        mask = latent.new_zeros(len(latent), 0, dtype=torch.bool)
        shift = latent.new_zeros(len(latent), 1, self.target_shift.out_features if self.goal else 0)
        empty = latent.new_zeros(len(latent), 0, 0, 0, dtype=torch.bfloat16)
        return mask, shift, *([empty] * (2 * self.layers) or [mask.long()])

    def begin(self, episodes: Episodes, latent: Tensor) -> State:
        if not self.goal:
            return self.start(latent)
        embeddings, mask, shift = self._read_sources(episodes, closed=False)
        order = mask.byte().argsort(dim=1, stable=True)
        embeddings, mask = embeddings.take_along_dim(order[..., None], dim=1), mask.gather(1, order)
        return mask, shift, *self._advance(embeddings, mask, ())[1]

    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        mask, shift, *cached = state
        first = ~mask.any(1, keepdim=True) & (torch.arange(ids.shape[1], device=ids.device) == 0)
        ids = ids.masked_fill(first, self.start_id)
        if mask.shape[1] % _TOKENS_BETWEEN_TRIMS == 1:  # Rows that restart leave columns that no row uses.
            used = int(mask.sum(1).max())
            mask, cached = mask[:, -used:], [part[:, :, -used:] if self.layers else part[:, -used:] for part in cached]
        earlier = tuple(cached) if mask.shape[1] else ()
        mask = torch.constant_pad_nd(mask, (0, ids.shape[1]), True)
        hidden, cache = self._advance(self._embed(ids) + shift if self.goal else ids, mask, earlier)
        return hidden, (mask, shift, *cache)

    def prefill(self, episodes: Episodes, latent: Tensor) -> tuple[Tensor, State]:
        """Prompts of any lengths take one pass, padded on the left, and rows that hold the same are read once."""
        if self.goal:
            return super().prefill(episodes, latent)
        ids, lengths = episodes.ids, episodes.lengths[:, None]
        columns = lengths + torch.arange(-int(lengths.max()) - 1, 0, device=ids.device)
        tokens = torch.where(columns < 0, -1, ids.gather(1, columns.clamp(min=0)))
        tokens = tokens.masked_fill((columns == -1) & self._needs_start(episodes)[:, None], self.start_id)
        tokens, rows = tokens[:, -int((tokens >= 0).sum(1).max()) :].unique(dim=0, return_inverse=True)
        hidden, cache = self._advance(tokens.clamp(min=0), tokens >= 0, ())
        hidden, mask, *cached = take_rows((hidden[:, -1], tokens >= 0, *cache), rows)
        return hidden, (mask, self.start(latent)[1], *cached)

    def reserve(self, state: State, steps: int) -> tuple[State, int]:
        """Each cache gets empty columns on the right. Graphs get the same memory at every call, if it fits."""
        if not self.has_static_steps:
            return state, steps
        mask, shift, *cached = state
        width = mask.shape[1]
        most = max(_COLUMNS_RESERVED, width // 2)
        steps = steps + -(width + steps) % _GRAPH_WIDTHS if self.replays else min(steps, most)
        wider = [torch.constant_pad_nd(part, (0, 0, 0, steps)) for part in cached]
        if self.replays:
            if list(map(_layout, wider)) != list(map(_layout, self._graph_caches)):
                self._graph_caches = wider
                for part in wider:
                    torch._dynamo.mark_static_address(part, guard=False)
            wider = [kept.copy_(part) for kept, part in zip(self._graph_caches, wider, strict=True)]
        return (torch.constant_pad_nd(mask, (0, steps), False), shift, *wider), steps

    def static_step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        from textenv.policies.caches import static

        if not self.has_static_steps:
            return self.step(tokens, state)
        mask, shift, *cached = state
        columns = torch.arange(mask.shape[1], device=mask.device)
        column = (mask * columns).amax() + 1
        mask, ids = mask | (columns == column), self._known(tokens[:, None])
        arguments = self._arguments(self._embed(ids) + shift if self.goal else ids, mask)
        with self.autocast():
            outputs = self.network.base_model(**arguments, cache=static(cached, column), use_cache=True)
        return outputs.last_hidden_state[:, 0], (mask, shift, *cached)

    def hidden_states(self, episodes: Episodes, latent: Tensor) -> Tensor:
        """A prompt that several rows share is computed once, forwards and backwards."""
        if self.goal:
            return super().hidden_states(episodes, latent)
        if self._checkpoints and torch.is_grad_enabled():
            return self._checkpointed_states(episodes)
        prompts = replace(episodes, lengths=episodes.prompt_lengths)
        first, state = self.prefill(prompts, latent)
        hidden, longest = first[:, None], int((episodes.lengths - episodes.prompt_lengths).max())
        if longest > 1:
            hidden = torch.cat([hidden, self(episodes.ids.gather(1, prompts.ahead(longest - 1)), state)[0]], dim=1)
        offsets = (episodes.positions - episodes.prompt_lengths[:, None]).clamp(0, hidden.shape[1] - 1)
        return hidden.take_along_dim(offsets[..., None], dim=1)

    @torch.no_grad()
    def _probe(self) -> None:
        """A static step needs a model that transformers can compile, whose trunk feeds its output layer directly."""
        super()._probe()
        network, ids = self.network, torch.full((1, 2), self.vocabulary.eos_id, device=self.device)
        self.has_static_steps = bool(
            self.layers and network._can_compile_fullgraph and network.base_model is not network
        )
        if self.has_static_steps:
            with self.autocast():
                trunk = network.base_model(input_ids=ids, attention_mask=ids >= 0).last_hidden_state
            self.has_static_steps = trunk.equal(self._run(input_ids=ids, attention_mask=ids >= 0)[0])

    def _checkpointed_states(self, episodes: Episodes) -> Tensor:
        """Each row is read whole, since a layer that is run again would add to a cache again."""
        skipped = (~self._needs_start(episodes)).long()[:, None]
        ids = torch.constant_pad_nd(episodes.ids, (1, 0), self.start_id).gather(1, episodes.positions + skipped)
        with huggingface.checkpointed_layers(self.network):
            hidden, _ = self._run(input_ids=self._known(ids), use_cache=False)
        return hidden.take_along_dim((episodes.positions - skipped).clamp(min=0)[..., None], dim=1)

    def _needs_start(self, episodes: Episodes) -> Tensor:
        """(B,) true where `start_id` goes before the row. A run from before format 3 put it before every prompt."""
        opened = episodes.ids[:, 0] == (self.opening[0] if self.opening else -1)
        return ~opened & ((episodes.prompt_lengths == 0) | (not self.vocabulary.exact_prompts))

    def _advance(self, inputs: Tensor, mask: Tensor, cached: State) -> tuple[Tensor, State]:
        """Run the model on (B, L) ids or (B, L, width) embeddings, the last L columns of `mask`."""
        from textenv.policies.caches import growing, tensors_of

        length = inputs.shape[1]
        inputs = self._known(inputs) if inputs.ndim == 2 else inputs
        if not self.layers:
            return self._reread(torch.cat([*cached, inputs], dim=1), mask, length)
        hidden, cache = self._run(**self._arguments(inputs, mask), cache=growing(cached))
        return hidden, tensors_of(cache)

    def _arguments(self, inputs: Tensor, mask: Tensor) -> dict[str, Tensor]:
        """A row that has ended may be fed on past the last position, until it is dropped."""
        positions = (mask.cumsum(1) - 1).clamp(0, huggingface.window_of(self.network) + 1)[:, -inputs.shape[1] :]
        name = "input_ids" if inputs.ndim == 2 else "inputs_embeds"
        return {name: inputs, "attention_mask": mask, "position_ids": positions}

    def _reread(self, ids: Tensor, mask: Tensor, length: int) -> tuple[Tensor, State]:
        """With no cache. The padding is moved to the right, where no kind of layer can see it."""
        order = (~mask).byte().argsort(dim=1, stable=True)
        hidden, _ = self._run(input_ids=ids.gather(1, order))
        return hidden.take_along_dim(order.argsort(dim=1)[:, -length:, None], dim=1), (ids,)


def _layout(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.dtype, tensor.device
