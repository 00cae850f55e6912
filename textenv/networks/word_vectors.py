"""What a pre-trained model knows of words, for a network that is trained from scratch on its own vocabulary."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from textenv.backend import huggingface
from textenv.backend.huggingface import ModelName
from textenv.backend.linear import linear
from textenv.tokenization.pieces import token_pieces
from textenv.tokenization.vocabulary import Vocabulary

_GAIN = 3.0
"""The shared map's part of an embedding learns this much faster than a word's own part."""


@torch.no_grad()
def piece_means(vocabulary: Vocabulary, name: ModelName, model: Any) -> Tensor:
    """(V, D) the mean of `model`'s input embeddings over each token's pieces. A special token has its end token's."""
    tokenizer, table = huggingface.load("AutoTokenizer", name), model.get_input_embeddings().weight
    pieces = tokenizer(token_pieces(vocabulary), add_special_tokens=False, split_special_tokens=True)["input_ids"]
    return torch.stack([table[ids or [tokenizer.eos_token_id or 0]].mean(0) for ids in pieces])


def word_vectors(vocabulary: Vocabulary, name: ModelName) -> Tensor:
    """(V, D) those means for a Hugging Face model, centred and at unit length. An unknown word's is 0."""
    vectors = piece_means(vocabulary, name, huggingface.load_model("AutoModel", name))
    vectors = functional.normalize(vectors - vectors.mean(0), dim=1)
    vectors[list(vocabulary.special_ids)] = 0
    return vectors


@contextmanager
def built_on(vectors: Tensor, embeddings: Sequence[nn.Embedding]) -> Iterator[None]:
    """Inside, each of `embeddings` is its own weights plus a learned linear map of `vectors`. After, it is that sum.

    What is learned of one word then carries over to words like it. As initial weights, the vectors would be lost to
    weight decay.
    """
    for embedding in embeddings:
        parametrize.register_parametrization(embedding, "weight", _PlusMappedVectors(vectors, embedding))
    yield
    for embedding in embeddings:
        parametrize.remove_parametrizations(embedding, "weight")


class _PlusMappedVectors(nn.Module):
    vectors: Tensor

    def __init__(self, vectors: Tensor, embedding: nn.Embedding) -> None:
        super().__init__()
        self.register_buffer("vectors", vectors, persistent=False)
        self.map = nn.Linear(self.vectors.shape[1], embedding.embedding_dim, bias=False)
        self.to(embedding.weight.device)

    def forward(self, own: Tensor) -> Tensor:
        return own.add(linear(self.vectors, self.map.weight, None), alpha=_GAIN)
