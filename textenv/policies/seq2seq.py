"""Any Hugging Face encoder-decoder as a policy, and the simplification paper's small Transformer."""

from typing import Any, Self

import torch
from torch import Tensor

from textenv.backend import huggingface
from textenv.episodes import Episodes
from textenv.networks.goal import Goal
from textenv.policies.transformer import TransformerPolicy
from textenv.states import State, distinct_rows, put_rows, take_rows, widened
from textenv.tokenization.vocabulary import Vocabulary


class Seq2SeqPolicy(TransformerPolicy):
    """It encodes a source, with any target as a token of its own, and decodes the output.

    The state is the number of tokens decoded, the target's shift, the source's mask and encoding, each layer's keys
    and values for the output, and the same for the source. It takes `TransformerPolicy`'s arguments, and `forced`: the
    ids that the decoder is given after its start token. The default is what the model's `generate` would force.
    """

    auto_class = "AutoModelForSeq2SeqLM"
    sides = ("", "decoder_")
    reads_sources = True
    _latest: tuple[Tensor | None, int] = None, 0
    """The counts that were last returned and their one value, which saves asking the device for it at each token."""

    def __init__(self, *arguments: Any, forced: list[int] | None = None, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        first = getattr(self.network.generation_config, "forced_bos_token_id", None)
        if forced is None and first is not None and not self.goal:
            forced = [first]
        opens = self.goal or "bos_token" in getattr(self.vocabulary, "roles", ())  # BART learned to begin with it.
        self.forced = (self.opening if opens else []) if forced is None else forced

    @property
    def config(self) -> dict[str, Any]:  # type: ignore[override]
        return super().config | {"forced": self.forced}

    @classmethod
    def from_scratch(
        cls, vocabulary: Vocabulary, goal: Goal, max_length: int, width: int = 256, layers: int = 2
    ) -> Self:
        """A Transformer (Vaswani et al. 2017) with its layer norms first, which trains with little warming up."""
        sizes = {"layers": layers, "attention_heads": 4 if width % 4 == 0 else 1, "ffn_dim": 2 * width}
        config = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
        config |= {"vocab_size": len(vocabulary), "d_model": width, "max_position_embeddings": max_length + 8}
        config |= {f"{name}_token_id": vocabulary.eos_id for name in ("bos", "eos", "forced_eos", "decoder_start")}
        options = {
            "model_type": "mbart",
            "pad_token_id": vocabulary.pad_id,
            "dropout": 0.0,
            "init_std": width**-0.5 / 2,
        }
        return cls(vocabulary, config | options, goal, pretrained=False)

    @property
    def window(self) -> int:
        return huggingface.window_of(self.network) - 2

    def start(self, latent: Tensor) -> State:
        def empty(*shape: int, dtype: torch.dtype) -> Tensor:
            return latent.new_zeros(len(latent), *shape, dtype=dtype)

        source = empty(0, 0, dtype=torch.float32), empty(0, dtype=torch.bool), empty(0, 0, dtype=torch.float32)
        return empty(dtype=torch.long), *source, *[empty(0, 0, 0, dtype=torch.bfloat16)] * (4 * self.layers)

    def begin(self, episodes: Episodes, latent: Tensor) -> State:
        """Episodes with the same source and target are encoded once."""
        firsts, groups = distinct_rows(episodes.group_keys())
        if self.goal:
            embeddings, mask, shift = self._read_sources(episodes[firsts], closed=True)
        else:
            ids = episodes.source_ids[firsts, : int(episodes.source_lengths.max())]
            embeddings, mask = self._embed(ids), ids != self.vocabulary.pad_id
            shift = embeddings.new_zeros(len(ids), 1, embeddings.shape[2])
        with self.autocast():
            encoded = self.network.get_encoder()(inputs_embeds=embeddings, attention_mask=mask).last_hidden_state
        counts, _, _, _, *cached = self.start(latent)
        return counts, *take_rows((shift, mask, encoded), groups), *cached

    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        """These models take one position for a whole batch, so rows that are at different ones go separately."""
        counts = {self._latest[1]} if state[0] is self._latest[0] else set(state[0].tolist())
        if len(counts) == 1:
            return self._decode(ids, state, *counts)
        hidden = torch.zeros(*ids.shape, self.hidden_size, device=ids.device)
        after = self.start(hidden)
        for count in counts:
            rows = torch.nonzero(state[0] == count)[:, 0]
            part, new = self._decode(ids[rows], take_rows(state, rows), count)
            hidden, after = hidden.index_copy(0, rows, part.float()), put_rows(after, rows, new)
        return hidden, after

    def _decode(self, ids: Tensor, state: State, count: int) -> tuple[Tensor, State]:
        from transformers import EncoderDecoderCache
        from transformers.modeling_outputs import BaseModelOutput

        from textenv.policies.caches import growing, tensors_of

        counts, shift, mask, encoded, *cached = state
        length, half = ids.shape[1], len(cached) // 2
        if (room := self.window + 1 - count) < length:  # A row that has ended may be fed on past the last position.
            hidden = encoded.new_zeros(len(ids), 0, self.hidden_size)
            hidden, state = self._decode(ids[:, :room], state, count) if room > 0 else (hidden, state)
            return torch.constant_pad_nd(hidden, (0, 0, 0, length - hidden.shape[1])), state
        if count:
            own = [tensor[:, :, -count:] for tensor in cached[:half]]
            cross = [widened(t, (*t.shape[:2], mask.shape[1], t.shape[3])) for t in cached[half:]]
        else:  # The model's own first tokens stand in for the one that starts every text.
            start = self.network.config.decoder_start_token_id
            lead = ids.new_tensor([self.vocabulary.eos_id if start is None else start, *self.forced])
            ids, own, cross = torch.cat([lead.expand(len(ids), -1), ids[:, 1:]], dim=1), [], []
        hidden, cache = self._run(
            encoder_outputs=BaseModelOutput(encoded),
            attention_mask=self._ready(mask),
            decoder_inputs_embeds=self._embed(ids, "decoder_") + shift,
            cache=EncoderDecoderCache(growing(own), growing(cross)),
        )
        after = *tensors_of(cache.self_attention_cache), *tensors_of(cache.cross_attention_cache)
        self._latest = (counts := counts + ids.shape[1]), count + ids.shape[1]
        return hidden[:, -length:], (counts, shift, mask, encoded, *after)

    def _ready(self, mask: Tensor) -> Tensor:
        """Given a plain mask, transformers would ask the device at each token whether it hides anything."""
        if mask.is_cpu or self.network.config._attn_implementation != "eager":
            return mask
        return (~mask * torch.finfo(torch.float32).min)[:, None, None]
