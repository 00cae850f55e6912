"""Loading Hugging Face models, by name or from a folder. None of a model's own code is ever run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from os import PathLike, fspath
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from textenv.backend.linear import Linear, TransposedLinear
from textenv.errors import InputError

ModelName = str | PathLike[str]
_TOKENS_PER_BATCH = 1024
_OPTIONS = {"dtype": torch.float32, "attn_implementation": "eager"}
"""On sentences, plain attention is several times as fast as a CPU's fused kernel."""


def load(kind: str, name: ModelName, **keywords: Any) -> Any:
    """`from_pretrained` of the transformers class called `kind`."""
    import transformers

    transformers.logging.disable_progress_bar()
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # Or it lists the weights of each head that is not wanted.
    try:
        return getattr(transformers, kind).from_pretrained(fspath(name), trust_remote_code=False, **keywords)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the model {name}. With no network, give a folder that holds it.") from error
    finally:
        transformers.logging.set_verbosity(verbosity)


def settings_of(kind: str, tokenizer: Any) -> Any:
    """The `AutoConfig` or `GenerationConfig` of the model that a tokenizer or its name belongs to, if there is one."""
    name = tokenizer if isinstance(tokenizer, str | PathLike) else getattr(tokenizer, "name_or_path", "")
    try:
        return load(kind, name) if name else None
    except InputError:
        return None


def load_model(kind: str, name: ModelName, **config: Any) -> Any:
    return accelerated(load(kind, name, **_OPTIONS, **config)).eval()


def build_model(kind: str, config: dict[str, Any]) -> Any:
    """A model with random weights, from what `config_of` gave."""
    import transformers

    settings = transformers.AutoConfig.for_model(**config)
    return accelerated(getattr(transformers, kind).from_config(settings, trust_remote_code=False, **_OPTIONS))


def use_fused_attention(model: Any) -> None:
    """Switch from plain attention to SDPA, unless the model has none, or caps its scores, which SDPA would not do."""
    capped = getattr(model.config, "attn_logit_softcapping", None)
    if model.config._attn_implementation == "eager" and model._supports_sdpa and not capped:
        model.set_attn_implementation("sdpa")


@contextmanager
def checkpointed_layers(model: nn.Module) -> Iterator[None]:
    """Each layer keeps only its input for the backward pass. transformers' own switch would turn dropout on too."""
    from transformers.modeling_layers import GradientCheckpointingLayer

    layers: list[Any] = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    for layer in layers:
        layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def view(model: nn.Module) -> Any:
    """A model on the same weights in memory. Casting, moving or freezing it leaves `model` as it is."""
    shared = {id(weight): nn.Parameter(weight.data, weight.requires_grad) for weight in model.parameters()}
    return deepcopy(model, shared)


def config_of(model: Any) -> dict[str, Any]:
    return {key: value for key, value in model.config.to_dict().items() if key not in ("_name_or_path", "auto_map")}


def window_of(model: Any) -> int:
    """The most tokens that `model` reads. Some number their positions from 2."""
    return getattr(model.config, "max_position_embeddings", 2**16) - 2


def padded(rows: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """(B, T) ids, and a mask that is true where they are not padding."""
    ids = nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=-1).to(device)
    return ids.clamp(min=0), ids >= 0


def batches(rows: Sequence[Sequence[int]], model: Any) -> Iterator[tuple[list[int], Tensor, Tensor]]:
    """Rows of like length, cut to the model's window: their places in `rows`, their padded ids and their mask."""
    order, window = sorted(range(len(rows)), key=lambda place: -len(rows[place])), window_of(model)
    tokens = _TOKENS_PER_BATCH * (1 if model.device.type == "cpu" else 8)
    while order:
        count = min(max(1, tokens // len(rows[order[0]])), max(16, len(rows) // 4))
        places, order = order[:count], order[count:]
        yield places, *padded([rows[place][:window] for place in places], model.device)


def mean_pooled(encoder: Any, ids: Tensor, mask: Tensor) -> Tensor:
    """(B, hidden size) the mean of an encoder's last layer over each row's tokens."""
    hidden = encoder(ids, attention_mask=mask).last_hidden_state
    return (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def accelerated(model: Any) -> Any:
    """The same weights under the same names, multiplied by `backend.linear`."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear
        elif type(module).__name__ == "NewGELUActivation":  # The same function, in one kernel and not eight.
            module.__class__, module.approximate = nn.GELU, "tanh"
        elif type(module).__name__ == "Conv1D":
            module.__class__ = TransposedLinear
            module.weight.data = module.weight.data.T.contiguous().T
    return model
