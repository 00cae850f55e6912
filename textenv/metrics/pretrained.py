"""Measures from pre-trained models, which do not count n-grams. Each takes a Hugging Face name or a folder."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from textenv.errors import InputError

LANGUAGE_MODEL = "openai-community/gpt2"
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_BATCH = 32


class Perplexity:
    """Perplexity for each token under a causal language model. Lower is more fluent, and also more predictable."""

    def __init__(self, model: str = LANGUAGE_MODEL, device: torch.device | str = "cpu") -> None:
        self._tokenizer, self._model = _load("AutoModelForCausalLM", model, device)

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> float:
        tokenizer, nll, count = self._tokenizer, 0.0, 0
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        rows = tokenizer(list(texts), add_special_tokens=False, split_special_tokens=True)["input_ids"]
        for _, ids, mask in _batches([[start, *row] for row in rows], self._model):
            logits, scored = self._model(ids, attention_mask=mask).logits[:, :-1], mask[:, 1:]
            nll += functional.cross_entropy(logits[scored], ids[:, 1:][scored], reduction="sum").item()
            count += int(scored.sum())
        return math.exp(nll / max(1, count))


class SentenceEncoder:
    """Sentence embeddings: the mean of an encoder's last layer, at unit length."""

    def __init__(self, model: str = SENTENCE_ENCODER, device: torch.device | str = "cpu") -> None:
        self._tokenizer, self._model = _load("AutoModel", model, device)

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """(len(texts), width)."""
        embeddings = np.zeros((len(texts), self._model.config.hidden_size))
        rows = self._tokenizer(list(texts), split_special_tokens=True)["input_ids"]
        for places, ids, mask in _batches(rows, self._model):
            hidden = self._model(ids, attention_mask=mask).last_hidden_state
            embeddings[places] = functional.normalize((hidden * mask[..., None]).sum(1), dim=1).numpy(force=True)
        return embeddings


def frechet_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Between Gaussians fitted to two sets of embeddings (Heusel et al. 2017). It falls as the sets grow.

    The trace of √(Σ_a Σ_b) is the sum of the singular values of R_a R_bᵀ, where Σ = RᵀR, so no root is taken.
    """
    root_a, root_b = (np.asarray(np.linalg.qr((x - x.mean(0)) / math.sqrt(len(x) - 1), mode="r")) for x in (a, b))
    shared = np.linalg.norm(root_a @ root_b.T, "nuc")
    return float(
        np.square(a.mean(0) - b.mean(0)).sum() + np.square(root_a).sum() + np.square(root_b).sum() - 2 * shared
    )


def _load(kind: str, name: str, device: torch.device | str) -> tuple[Any, Any]:
    import transformers

    transformers.logging.disable_progress_bar()
    try:
        model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)
        return transformers.AutoTokenizer.from_pretrained(name), model.to(device).eval()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the model {name}. With no network, give a folder that holds it.") from error


def _batches(rows: list[list[int]], model: Any) -> Iterator[tuple[list[int], Tensor, Tensor]]:
    """Rows of like length, cut to the model's window: their places in `rows`, their padded ids and their mask."""
    order = sorted(range(len(rows)), key=lambda place: len(rows[place]))
    for first in range(0, len(order), _BATCH):
        places = order[first : first + _BATCH]
        batch = [torch.tensor(rows[place][: model.config.max_position_embeddings]) for place in places]
        ids = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True, padding_value=-1).to(model.device)
        yield places, ids.clamp(min=0), ids >= 0
