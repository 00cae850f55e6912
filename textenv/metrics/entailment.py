"""Whether one text follows from another, by a model of natural language inference."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from textenv.backend import huggingface
from textenv.backend.huggingface import ModelName
from textenv.backend.linear import cached_weights
from textenv.backend.precision import autocast, resolve_precision
from textenv.errors import require

ENTAILMENT_MODEL = "cross-encoder/nli-MiniLM2-L6-H768"


class EntailmentModel(nn.Module):
    """A Hugging Face classifier of sentence pairs that has the label `entailment`."""

    def __init__(self, model: ModelName = ENTAILMENT_MODEL, device: torch.device | str = "cpu") -> None:
        super().__init__()
        self._tokenizer = huggingface.load("AutoTokenizer", model)
        self._model = huggingface.load_model("AutoModelForSequenceClassification", model).requires_grad_(False)
        labels = {label.casefold(): index for index, label in self._model.config.id2label.items()}
        require("entailment" in labels, f"{model} has no label 'entailment', only {', '.join(labels)}.")
        self._column = labels["entailment"]
        self.to(device)

    @torch.no_grad()
    @cached_weights()
    def forward(self, premises: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray:
        """(N,) the probability that each premise entails the hypothesis in its place."""
        pairs = list(zip(premises, hypotheses, strict=True))
        different, device = list(dict.fromkeys(pairs)), self._model.device
        limit = {"truncation": True, "max_length": huggingface.window_of(self._model)}
        encoded = self._tokenizer(*map(list, zip(*different, strict=True)), split_special_tokens=True, **limit)
        found: dict[tuple[str, str], float] = {}
        for places, ids, mask in huggingface.batches(encoded["input_ids"], self._model):
            inputs = {"input_ids": ids.masked_fill(~mask, self._tokenizer.pad_token_id), "attention_mask": mask}
            if types := encoded.get("token_type_ids"):
                inputs["token_type_ids"] = huggingface.padded([types[place] for place in places], device)[0]
            with autocast(resolve_precision("auto", self), device):
                probabilities = self._model(**inputs).logits.float().softmax(1)[:, self._column]
            found |= dict(zip((different[place] for place in places), probabilities.tolist(), strict=True))
        return np.array([found[pair] for pair in pairs])

    def both_ways(self, sources: Sequence[str], rewrites: Sequence[str]) -> np.ndarray:
        """(N, 2): that the rewrite adds nothing to its source, and that it leaves nothing out."""
        return self([*sources, *rewrites], [*rewrites, *sources]).reshape(2, -1).T
