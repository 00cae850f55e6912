"""LoRA adapters, through peft."""

import hashlib
import re
from collections.abc import Iterator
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


class AdapterOff:
    """The reference policy of one with an adapter: the same model with that switched off, which takes no memory."""

    def __init__(self, policy: Any) -> None:
        self._policy = policy

    def log_probs(self, *arguments: Any) -> Tensor:
        with self._policy.model.disable_adapter():
            return self._policy.log_probs(*arguments)

    def state_dict(self) -> dict[str, Tensor]:
        return {}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """It has no weights of its own."""
