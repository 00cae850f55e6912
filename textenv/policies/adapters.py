"""LoRA adapters, through peft."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from textenv.backend import huggingface
from textenv.errors import require

MAX_RANK = 1024
_ADAPTER_WEIGHT = re.compile(r"\.(lora_\w+|modules_to_save|trainable_tokens_delta)\.")


def has_adapter(model: Any) -> bool:
    return hasattr(model, "peft_config") and hasattr(model, "get_base_model")


def with_lora(model: Any, config: int | dict[str, Any]) -> Any:
    """`model` under a new adapter: of this rank on every linear layer but the output, or as `lora_config` gave it."""
    import peft
    from transformers.pytorch_utils import Conv1D

    again = "This model object has an adapter already. Pass the first agent's `policy`, or load the model anew."
    require(not hasattr(model, "peft_config"), again)
    transposed = [module for module in model.modules() if type(module).__name__ in ("TransposedLinear", "Conv1D")]
    for module in transposed:  # peft knows GPT-2's layers by their class.
        module.__class__ = Conv1D
    if not isinstance(config, dict):
        require(isinstance(config, int) and 1 <= config <= MAX_RANK, f"lora= is a rank from 1 to {MAX_RANK:,}.")
        config = {
            "r": config,
            "lora_alpha": 2 * config,
            "target_modules": "all-linear",
            "fan_in_fan_out": bool(transposed),
        }
        if "mamba" in model.config.model_type:  # Its kernels read the weights of its other layers directly.
            config["target_modules"] = ["in_proj", "x_proj"]
    return huggingface.accelerated(peft.get_peft_model(model, peft.LoraConfig(**config)))


def lora_config(model: Any) -> dict[str, Any]:
    """The settings of a `PeftModel`'s adapter that differ from peft's defaults. Any but one plain LoRA is refused."""
    import peft

    config = model.peft_config.get("default")
    plain = len(model.peft_config) == 1 and type(config) is peft.LoraConfig and config.bias == "none"
    require(plain, "A PeftModel needs one LoRA adapter, called 'default', with bias='none'. Merge any other into it.")
    defaults = peft.LoraConfig().to_dict()
    unused = ("base_model_name_or_path", "inference_mode", "task_type", "auto_mapping", "init_lora_weights", "revision")
    changed = {key: value for key, value in config.to_dict().items() if value != defaults[key] and key not in unused}
    return {key: sorted(value) if isinstance(value, set) else value for key, value in changed.items()}


def is_adapter_weight(name: str) -> bool:
    return bool(_ADAPTER_WEIGHT.search(name))


def base_weights(model: nn.Module) -> Iterator[Tensor]:
    return (weight for name, weight in model.named_parameters() if not is_adapter_weight(name))


def base_record(model: Any) -> dict[str, str]:
    """What a run stores in place of the base model: its name or folder, and a checksum of its weights in bfloat16."""
    digest, name = hashlib.sha256(), model.get_base_model().name_or_path
    for weight in base_weights(model):
        digest.update(weight.detach().bfloat16().contiguous().view(torch.int16).numpy(force=True).data)
    return {"name": str(Path(name).resolve()) if Path(name).is_dir() else name, "sha256": digest.hexdigest()}


class StartingAdapter:
    """The reference policy of one with an adapter: the same base, under the adapter's weights as they are now.

    A new adapter changes nothing, so it is switched off instead, and the state dict is empty.
    """

    def __init__(self, policy: Any) -> None:
        self._policy = policy
        weights = {name: weight for name, weight in policy.model.named_parameters() if is_adapter_weight(name)}
        is_new = all(".lora_A." in name or not weight.any() for name, weight in weights.items())
        self.load_state_dict({} if is_new else weights)

    def log_probs(self, *arguments: Any) -> Tensor:
        with self._swapped_in() if self._weights else self._policy.model.disable_adapter():
            return self._policy.log_probs(*arguments)

    def state_dict(self) -> dict[str, Tensor]:
        return self._weights

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._weights = {name: weight.detach().to(self._policy.device, copy=True) for name, weight in state.items()}

    @contextmanager
    def _swapped_in(self) -> Iterator[None]:
        weights = dict(self._policy.model.named_parameters())
        trained = {name: weights[name].data for name in self._weights}
        try:
            for name, starting in self._weights.items():
                weights[name].data = starting
            yield
        finally:
            for name, data in trained.items():
                weights[name].data = data
