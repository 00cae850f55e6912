"""The output layer of a Hugging Face model, apart from its trunk, so that only the tokens that matter go through it."""

from copy import copy
from typing import Any

import torch
from torch import Tensor, nn


def head_input(model: Any, **inputs: Any) -> tuple[Tensor, Any]:
    """What the model's output layer would read, and the model's other outputs. That layer itself is skipped."""
    read: list[Tensor] = []

    def divert(module: nn.Module, arguments: tuple[Tensor]) -> Tensor:
        read.append(arguments[0])
        return arguments[0][:, :0]

    with model.get_output_embeddings().register_forward_pre_hook(divert):
        outputs = model(**inputs)
    return read[0], outputs


def logits_from(model: Any, hidden: Tensor, **inputs: Any) -> Tensor:
    """The logits of a whole forward pass on `inputs`, in which the output layer is handed `hidden`."""
    with model.get_output_embeddings().register_forward_pre_hook(lambda module, arguments: hidden):
        return model(**inputs).logits


def own_head(model: Any, hidden: Tensor) -> Tensor:
    """(N, hidden_size) → (N, V) by the model's own code, with any scaling or soft cap: its trunk is swapped out."""
    headless = copy(model)
    headless._modules = {name: _Trunk() if part is model.base_model else part for name, part in model._modules.items()}
    return headless(inputs_embeds=hidden[None]).logits[0]


class _Trunk(nn.Module):
    def forward(self, *arguments: Any, inputs_embeds: Tensor, **keywords: Any) -> "_Outputs":
        return _Outputs(inputs_embeds)


class _Outputs:
    """A trunk's outputs, with its last hidden state and None for all else."""

    def __init__(self, hidden: torch.Tensor) -> None:
        self.last_hidden_state = hidden

    def __getitem__(self, index: int) -> Tensor:
        return self.last_hidden_state

    def __getattr__(self, name: str) -> None:
        return None
