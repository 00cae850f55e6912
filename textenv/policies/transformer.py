"""What Hugging Face models share as policies."""

import inspect
from collections.abc import Sequence
from itertools import product
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from textenv.backend.huggingface import build_model, config_of
from textenv.backend.linear import linear
from textenv.episodes import Episodes
from textenv.errors import InputError, require
from textenv.networks.goal import Goal
from textenv.policies.base import Policy
from textenv.states import State
from textenv.tokenization.vocabulary import Vocabulary

_GAIN = 30.0
"""The target's weights start from nothing, among weights that need only small steps. This makes their steps larger."""


class TransformerPolicy(Policy):
    """A transformers language model, with its key-value cache as the state. Caches are padded on the left.

    Args:
        vocabulary: Its tokenizer's. The model may have more rows than that, or lack one for the padding.
        model: The model, or its config for one with random weights.
        goal: What its targets mean, if it rewrites sources.
        pretrained: Whether the weights began as a pre-trained model's.
    """

    auto_class: ClassVar[str]
    sides: ClassVar[tuple[str, ...]]
    """How the names of the model's inputs begin."""
    embedding_scale: Tensor
    episodes_per_batch = 128
    caches = True

    def __init__(self, vocabulary: Vocabulary, model: Any, goal: Goal | None = None, pretrained: bool = True) -> None:
        super().__init__(vocabulary)
        self.model = build_model(self.auto_class, model) if isinstance(model, dict) else model.float()
        self.goal, self.pretrained = goal, pretrained
        self.config = {"model": config_of(self.model), "goal": goal, "pretrained": pretrained}
        self._centred: tuple[object, Tensor] | None = None
        self.hidden_size = self.model.get_output_embeddings().weight.shape[1]
        self.opening = getattr(vocabulary, "opening", [])
        self.layers = self.to(self.model.device).eval()._probe()
        if goal:
            typical = self._embed(torch.arange(min(len(vocabulary), 1000), device=self.device)).detach()
            self.register_buffer("embedding_scale", typical.std())
            self.target_token = nn.Linear(goal.size, typical.shape[1])
            self.target_shift = nn.Linear(goal.size, typical.shape[1], bias=False)
            for weight in self.target_token.parameters():
                nn.init.normal_(weight, std=0.5 / self._gain)
            nn.init.zeros_(self.target_shift.weight)
        if pretrained:
            self.freeze_for_rl()

    def train(self, mode: bool = True) -> Self:
        """Fine-tuning is too short to gain from dropout, which on a CPU would double its cost."""
        return super().train(mode and not self.pretrained)

    def freeze_for_rl(self) -> None:
        """Adam gives the tiny gradients of tokens that are never sampled a full-sized step, which wipes them out."""
        self.model.get_input_embeddings().requires_grad_(False)
        self.model.get_output_embeddings().requires_grad_(False)

    def logits(self, hidden: Tensor) -> Tensor:
        head = self.model.get_output_embeddings()
        size = min(len(head.weight), len(self.special))
        biases = [head.bias, getattr(self.model, "final_logits_bias", None)]
        bias = sum(
            (b.flatten()[:size] for b in biases if b is not None), torch.where(self.special[:size], -torch.inf, 0.0)
        )
        weight = self._centred_head(head.weight) if self.pretrained and self.precision == "bfloat16" else head.weight
        with self.autocast():
            return linear(hidden, weight[:size] if size < len(weight) else weight, bias)

    def _centred_head(self, weight: Tensor) -> Tensor:
        """Less its mean row, which changes no probability. GPT-2's logits are near −100, where bfloat16 is coarse."""
        version = weight.data_ptr(), weight._version
        if self._centred is None or self._centred[0] != version:
            self._centred = version, (weight - weight.mean(0)).detach().bfloat16()
        return self._centred[1]

    @property
    def _gain(self) -> float:
        return _GAIN if self.pretrained else 3.0

    def _embed(self, ids: Tensor, side: str = "") -> Tensor:
        embeddings = self.model.get_input_embeddings()
        return self._input_scales[side] * embeddings(ids.clamp(max=embeddings.num_embeddings - 1))

    def _read_sources(self, episodes: Episodes, closed: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The sources' embeddings after the target's token, (B, S, width); their mask; and the targets' shifts.

        The shift is added to each written token's embedding. With the token alone, control takes far longer to learn.
        """
        assert self.goal is not None
        vocabulary, sources = self.vocabulary, episodes.source_ids
        lengths = episodes.source_lengths[:, None]
        ids = torch.constant_pad_nd(sources, (0, 1), vocabulary.pad_id).scatter(1, lengths, vocabulary.eos_id)
        ids = ids[:, : int(lengths.max()) + closed]
        features, scale = self.goal.features(episodes), self._gain * self.embedding_scale
        opening = self._embed(ids.new_tensor(self.opening)).expand(len(ids), -1, -1)
        embeddings = torch.cat([opening, scale * self.target_token(features)[:, None].float(), self._embed(ids)], dim=1)
        mask = torch.arange(embeddings.shape[1], device=ids.device) < lengths + len(self.opening) + 1 + closed
        return embeddings, mask, scale * self.target_shift(features)[:, None].float()

    def _run(self, **inputs: Any) -> tuple[Tensor, Any]:
        """What the model's output layer would read, and its cache. That layer is skipped, for `logits` to apply."""
        read: list[Tensor] = []

        def divert(module: nn.Module, arguments: tuple[Tensor]) -> Tensor:
            read.append(arguments[0])
            return arguments[0][:, :0]

        with self.model.get_output_embeddings().register_forward_pre_hook(divert), self.autocast():
            cache = self.model(**inputs, use_cache=True).cache
        return read[0], cache

    @torch.no_grad()
    def _probe(self) -> int:
        """Check that this reading of the model gives the model's own probabilities, and count its layers.

        Some models scale the embeddings of ids, but not those that they are handed. That is then done here.
        """
        name, ids = type(self.model).__name__, torch.full((1, 2), self.vocabulary.eos_id, device=self.device)
        require("cache" in inspect.signature(self.model.forward).parameters, f"{name} has no key-value cache.")
        own = self.model(**{f"{side}input_ids": ids for side in self.sides}, attention_mask=ids >= 0).logits[0]
        for scales in product((1.0, self.hidden_size**0.5), repeat=len(self.sides)):
            self._input_scales = dict(zip(self.sides, scales, strict=True))
            hidden, cache = self._run(**{f"{side}inputs_embeds": self._embed(ids, side) for side in self.sides})
            ours = self.logits(hidden[0])
            if torch.allclose(ours, own[:, : ours.shape[1]].masked_fill(ours.isinf(), -torch.inf), 1e-3, 1e-2):
                return len(cache)
        raise InputError(f"{name} changes its logits after its output layer, which a policy cannot follow.")


def cache_of(tensors: Sequence[Tensor]) -> Any:
    """A `DynamicCache` over each layer's keys and values in turn, without the copy that its constructor makes."""
    from transformers import DynamicCache

    pairs = list(zip(tensors[::2], tensors[1::2], strict=True))
    cache: Any = DynamicCache([(keys[:, :, :0], values[:, :, :0]) for keys, values in pairs])
    for layer, pair in zip(cache.layers, pairs, strict=True):
        layer.keys, layer.values = pair
    return cache


def tensors_of(cache: Any) -> State:
    return tuple(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))
