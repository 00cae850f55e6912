"""Metrics from pre-trained models, which do not count n-grams. Each takes a Hugging Face name or a folder."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from textenv.backend import huggingface
from textenv.backend.huggingface import ModelName
from textenv.backend.softmax import PickedLogSoftmax
from textenv.errors import require

LANGUAGE_MODEL = "openai-community/gpt2"
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class _TextModel(nn.Module):
    def __init__(self, kind: str, name: ModelName, device: torch.device | str) -> None:
        super().__init__()
        self._tokenizer, self._model = huggingface.load("AutoTokenizer", name), huggingface.load_model(kind, name)
        self.to(device)

    @torch.no_grad()
    def forward(self, texts: Sequence[str]) -> np.ndarray:
        """Return a row for each text, running the model once per distinct text."""
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        batches = list(huggingface.batches(self._encode(list(places)), self._model))
        rows = torch.cat([self._run_batch(ids, mask) for _, ids, mask in batches]).numpy(force=True)
        return rows[np.argsort([place for batch in batches for place in batch[0]])][[places[text] for text in texts]]

    def _encode(self, texts: list[str]) -> list[list[int]]:
        rows = self._tokenizer(texts, split_special_tokens=True, verbose=False)["input_ids"]
        return [row or [0] for row in rows]

    def _run_batch(self, ids: Tensor, mask: Tensor) -> Tensor:
        raise NotImplementedError


class Surprisal(_TextModel):
    """(N, 2) each text's negative log-likelihood under a causal language model, and its number of tokens."""

    def __init__(self, model: ModelName = LANGUAGE_MODEL, device: torch.device | str = "cpu") -> None:
        super().__init__("AutoModelForCausalLM", model, device)

    def _encode(self, texts: list[str]) -> list[list[int]]:
        tokenizer = self._tokenizer
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        rows = tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]
        return [[start, *row] for row in rows]

    def _run_batch(self, ids: Tensor, mask: Tensor) -> Tensor:
        logits, scored = self._model(ids, attention_mask=mask, use_cache=False).logits, mask[:, 1:]
        log_probs = PickedLogSoftmax.apply(logits.flatten(0, 1), ids.roll(-1, 1).flatten()).view_as(ids)[:, :-1]
        return torch.stack([-(log_probs * scored).sum(1), scored.sum(1)], dim=1)


class Perplexity:
    """Per-token perplexity under a causal language model. Lower is more fluent, and also more predictable."""

    def __init__(self, model: ModelName = LANGUAGE_MODEL, device: torch.device | str = "cpu") -> None:
        self.surprisal = Surprisal(model, device)

    def __call__(self, texts: Sequence[str]) -> float:
        return perplexity_of(self.surprisal(texts))


def perplexity_of(surprisals: np.ndarray) -> float:
    nll, tokens = surprisals.sum(0, dtype=float)
    return math.exp(nll / max(1, tokens))


class SentenceEncoder(_TextModel):
    """(N, width) sentence embeddings: the mean of an encoder's last layer, at unit length."""

    def __init__(self, model: ModelName = SENTENCE_ENCODER, device: torch.device | str = "cpu") -> None:
        super().__init__("AutoModel", model, device)

    def similarity(self, texts: Sequence[str], others: Sequence[str]) -> np.ndarray:
        """(N,) the cosine of each text with the one at the same index of `others`."""
        first, second = np.split(self([*texts, *others]), 2)
        return (first * second).sum(1)

    def _run_batch(self, ids: Tensor, mask: Tensor) -> Tensor:
        return functional.normalize(huggingface.mean_pooled(self._model, ids, mask), dim=1).double()


class TextClassifier(_TextModel):
    """(N, labels) a sequence classifier's probabilities or, if it has one output as reward models do, that score."""

    def __init__(self, model: ModelName, device: torch.device | str = "cpu") -> None:
        super().__init__("AutoModelForSequenceClassification", model, device)
        self.labels = [label for _, label in sorted(self._model.config.id2label.items())]

    def column(self, label: str) -> int:
        """Return the index of `label`, ignoring case."""
        labels = [each.casefold() for each in self.labels]
        require(label.casefold() in labels, f"The classifier has no label {label!r}. It has {', '.join(self.labels)}.")
        return labels.index(label.casefold())

    def _run_batch(self, ids: Tensor, mask: Tensor) -> Tensor:
        ids = ids.masked_fill(~mask, self._model.config.pad_token_id or 0)  # A causal one finds the last token by it.
        logits = self._model(ids, attention_mask=mask).logits
        return logits.softmax(1) if len(self.labels) > 1 else logits


def frechet_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Fréchet distance of Gaussians fitted to two sets of embeddings (Heusel et al. 2017). It falls as they grow.

    The trace of √(Σ_a Σ_b) is the sum of the singular values of R_a R_bᵀ, where Σ = RᵀR, so no root is taken.
    """
    root_a, root_b = (np.asarray(np.linalg.qr((x - x.mean(0)) / math.sqrt(len(x) - 1), mode="r")) for x in (a, b))
    shared = np.linalg.norm(root_a @ root_b.T, "nuc")
    return float(
        np.square(a.mean(0) - b.mean(0)).sum() + np.square(root_a).sum() + np.square(root_b).sum() - 2 * shared
    )
