"""What Hugging Face models share as policies."""

from functools import cached_property
from itertools import product
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from textenv.backend.huggingface import build_model, config_of, load_model
from textenv.backend.linear import Linear, TransposedLinear, linear
from textenv.backend.precision import Precision
from textenv.backend.seeding import seeded
from textenv.episodes import Episodes
from textenv.errors import InputError, require
from textenv.networks.goal import Goal
from textenv.policies import adapters, heads
from textenv.policies.base import Policy
from textenv.tokenization.vocabulary import Vocabulary

_GAIN = 30.0
"""The target's weights start from scratch, among weights that need only small steps. This makes their steps larger."""


class TransformerPolicy(Policy):
    """A transformers language model, with its key-value cache as the state. Caches are padded on the left.

    Args:
        vocabulary: Its tokenizer's. The model may have more rows than that, or lack one for the padding.
        model: The model, perhaps a `PeftModel`; or its config, for one with random weights.
        goal: What its targets mean, if it rewrites sources.
        pretrained: Whether the weights began as a pre-trained model's.
        adapter: With a config as `model`, the settings of a LoRA adapter to add.
        base: With an adapter, the name and the checksum of the base model, whose weights are then loaded.
    """

    auto_class: ClassVar[str]
    sides: ClassVar[tuple[str, ...]]
    """How the names of the model's inputs begin."""
    embedding_scale: Tensor
    episodes_per_batch = 128
    caches, has_static_steps = True, False

    def __init__(
        self,
        vocabulary: Vocabulary,
        model: Any,
        goal: Goal | None = None,
        pretrained: bool = True,
        adapter: dict[str, Any] | None = None,
        base: dict[str, str] | None = None,
    ) -> None:
        super().__init__(vocabulary)
        if isinstance(model, dict):
            model = load_model(self.auto_class, base["name"]) if base else build_model(self.auto_class, model)
            model = adapters.with_lora(model, adapter) if adapter else model
        if base:
            same = adapters.base_record(model)["sha256"] == base["sha256"]
            require(same, f"{base['name']} has changed since this adapter was trained on it. Put the old one back.")
            self.base = base
        self.model = model if model.dtype == torch.bfloat16 else model.float()
        self.precision = "bfloat16" if model.dtype == torch.bfloat16 else "auto"
        self.goal, self.pretrained = goal, pretrained
        self._centred: tuple[object, Tensor] | None = None
        self.hidden_size = self.network.get_output_embeddings().weight.shape[1]
        self.opening = getattr(vocabulary, "opening", [])
        if adapters.has_adapter(model):
            adapters.lora_config(model)
        self.to(self.model.device).eval()._probe()
        if goal:
            typical = self._embed(torch.arange(min(len(vocabulary), 1000), device=self.device)).detach().float()
            self.register_buffer("embedding_scale", typical.std())
            self.target_token = nn.Linear(goal.size, typical.shape[1])
            self.target_shift = nn.Linear(goal.size, typical.shape[1], bias=False)
            for weight in self.target_token.parameters():
                nn.init.normal_(weight, std=0.5 / self._gain)
            nn.init.zeros_(self.target_shift.weight)
        if pretrained and not adapters.has_adapter(model):
            self._freeze_embeddings()

    @property
    def network(self) -> Any:
        """The transformers model, with any adapter's layers in it."""
        return self.model.get_base_model() if adapters.has_adapter(self.model) else self.model

    @property
    def config(self) -> dict[str, Any]:  # type: ignore[override]
        config = {"model": config_of(self.network), "goal": self.goal, "pretrained": self.pretrained}
        if adapters.has_adapter(self.model):
            config |= {"adapter": adapters.lora_config(self.model), "base": self.base}
        return config

    @cached_property
    def base(self) -> dict[str, str] | None:
        """Under an adapter, the record of the base model, if loading it by its name gives these very weights."""
        if not self.network.name_or_path:
            return None
        record = adapters.base_record(self.model)
        try:
            with seeded(0):
                loaded = adapters.with_lora(
                    load_model(self.auto_class, record["name"]), adapters.lora_config(self.model)
                )
        except InputError:
            return None
        return record if adapters.base_record(loaded) == record else None

    def add_lora(self, rank: int, *, freshly_loaded: bool = False) -> None:
        """Freeze the model, and train an adapter on it. `freshly_loaded` means that it is as its name gives it."""
        if adapters.has_adapter(self.model):
            known = self.model.peft_config["default"].r
            require(rank == known, f"This policy has an adapter of rank {known}. Leave out lora= to train it on.")
            return
        self.model = adapters.with_lora(self.model, rank).eval()
        if freshly_loaded:
            self.base = adapters.base_record(self.model)

    def state_dict(self, *arguments: Any, **keywords: Any) -> Any:
        """A base model that can be loaded by name is left out."""
        weights = super().state_dict(*arguments, **keywords)
        if adapters.has_adapter(self.model) and self.base:
            own = keywords.get("prefix", "") + "model."
            for name in [name for name in weights if name.startswith(own) and not adapters.is_adapter_weight(name)]:
                del weights[name]
        return weights

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        partial = adapters.has_adapter(self.model) and state_dict.keys() == self.state_dict().keys()
        return super().load_state_dict(state_dict, strict and not partial, assign)

    def frozen_copy(self) -> Any:
        """A reference that computes in bfloat16 stores its linear layers so."""
        if adapters.has_adapter(self.model):
            return adapters.StartingAdapter(self)
        copy = super().frozen_copy()
        if self.precision == "bfloat16":
            head = copy.network.get_output_embeddings()
            for layer in copy.model.modules():
                if isinstance(layer, Linear | TransposedLinear) and layer is not head:
                    layer.weight.data = layer.weight.data.bfloat16()
        return copy

    @property
    def head_is_frozen(self) -> bool:
        return not any(weight.requires_grad for weight in self.network.get_output_embeddings().parameters())

    def frozen_head(self) -> Tensor | None:
        return self._head_weight() if self.head_is_frozen and not self._own_head else None

    def train(self, mode: bool = True) -> Self:
        """Fine-tuning is too short to gain from dropout, which on a CPU would double its cost."""
        return super().train(mode and not self.pretrained)

    def use_precision(self, precision: Precision) -> None:
        """In bfloat16, the frozen linear layers under an adapter are stored so. They compute what they did before."""
        super().use_precision(precision)
        if self.precision == "float32":
            self.model.float()
        elif adapters.has_adapter(self.model):
            for name, weight in self.model.named_parameters():
                if name.endswith(".base_layer.weight") and weight is not self.network.get_input_embeddings().weight:
                    weight.data = weight.data.bfloat16()

    def freeze_for_rl(self) -> None:
        """Only an adapter is trained, if there is one. What is trained is float32, or small steps would round to 0."""
        if not adapters.has_adapter(self.model):
            self.model.float()
            return self._freeze_embeddings()
        for name, weight in self.model.named_parameters():
            if weight.requires_grad_(adapters.is_adapter_weight(name)).requires_grad:
                weight.data = weight.data.float()
        return None

    def _freeze_embeddings(self) -> None:
        """Adam gives the tiny gradients of tokens that are never sampled a full-sized step, which wipes them out."""
        self.model.get_input_embeddings().requires_grad_(False)
        self.model.get_output_embeddings().requires_grad_(False)

    def logits(self, hidden: Tensor) -> Tensor:
        network = self.network
        head = network.get_output_embeddings()
        size = min(len(head.weight), len(self.special))
        mask = torch.where(self.special[:size], -torch.inf, 0.0)
        with self.autocast():
            if self._own_head:
                return heads.own_head(network, hidden.flatten(0, -2))[:, :size].view(*hidden.shape[:-1], size) + mask
            biases = [head.bias, getattr(network, "final_logits_bias", None)]
            bias = sum((each.flatten()[:size] for each in biases if each is not None), mask)
            return linear(hidden, self._head_weight(), bias)

    def _head_weight(self) -> Tensor:
        weight, size = self.network.get_output_embeddings().weight, len(self.special)
        weight = self._centred_head(weight) if self.pretrained and self.precision == "bfloat16" else weight
        return weight[:size] if size < len(weight) else weight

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
        return self._input_scales[side] * self.network.get_input_embeddings()(self._known(ids))

    def _known(self, ids: Tensor) -> Tensor:
        """The padding may be one id past the model's."""
        return ids.clamp(max=len(self.network.get_input_embeddings().weight) - 1)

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
        with self.autocast():
            hidden, outputs = heads.head_input(self.network, **{"use_cache": self.layers > 0, **inputs})
        return hidden, getattr(outputs, "cache", None)

    @torch.no_grad()
    def _probe(self) -> None:
        """Find out how this model must be run to give its own probabilities, or refuse it.

        Some models scale the embeddings of ids, but not those that they are handed. That is then done here. `layers`
        is the number of layers of its key-value cache, or 0 if its state is anything else.
        """
        from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

        network, ids = self.network, torch.full((1, 2), self.vocabulary.eos_id, device=self.device)
        name, inputs = (
            type(network).__name__,
            {f"{side}input_ids": ids for side in self.sides} | {"attention_mask": ids >= 0},
        )
        tolerance = 0.05 if self.precision == "bfloat16" else 1e-3

        def agree(ours: Tensor, theirs: Tensor) -> bool:
            known = ours.isfinite()
            gaps = (ours - theirs[..., : ours.shape[-1]]).float().where(known, torch.nan)
            return bool((gaps - gaps.nanmean(-1, keepdim=True))[known].abs().max() <= tolerance * theirs.float().std())

        with self.autocast():
            hidden, outputs = heads.head_input(network, **inputs, use_cache=True)
            large = 10 * torch.arange(hidden.numel(), device=self.device).cos().view_as(hidden)
            large /= network.get_output_embeddings().weight.float().norm(dim=1).mean()
            own = heads.logits_from(network, large, **inputs)[0]
        self._own_head = False
        if not isinstance(network.get_output_embeddings(), nn.Linear) or not agree(self.logits(large[0]), own):
            self._own_head = True
            usable = not self.reads_sources and agree(self.logits(large[0]), own)
            require(usable, f"{name}'s output layer cannot be run apart from the rest of it, which a policy needs.")
        cache = getattr(outputs, "cache", None)
        layers = getattr(getattr(cache, "self_attention_cache", cache), "layers", [])
        plain = all(
            type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) and layer.is_initialized for layer in layers
        )
        self.layers = len(layers) * plain
        if not (self.goal or self.reads_sources):
            return
        require(
            self.layers,
            f"{name} keeps a state other than keys and values, so it can continue a prompt but not rewrite.",
        )
        for scales in product((1.0, self.hidden_size**0.5), repeat=len(self.sides)):
            self._input_scales = dict(zip(self.sides, scales, strict=True))
            embedded, _ = self._run(**{f"{side}inputs_embeds": self._embed(ids, side) for side in self.sides})
            if agree(embedded, hidden):
                return
        raise InputError(f"{name} reads embeddings otherwise than ids, so it cannot be given a source.")
