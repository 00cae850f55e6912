"""Many texts' ids, without padding and without a Python object for each."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from textenv.errors import require
from textenv.tokenization.vocabulary import Vocabulary

_TEXTS_AT_A_TIME = 20_000


class Rows(NamedTuple):
    """All the `ids` end to end, and the `lengths` of the texts."""

    ids: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, vocabulary: Vocabulary, texts: Sequence[Any], *, prompts: bool = False) -> "Rows":
        require(not isinstance(texts, str), "Expected a list of texts. Put a single one in a list.")
        ids, lengths = [np.zeros(0, np.int32)], np.zeros(len(texts), np.int64)
        for first in range(0, len(texts), _TEXTS_AT_A_TIME) if any(text != "" for text in texts) else ():
            rows = (vocabulary.encode_prompts if prompts else vocabulary.encode_all)(
                texts[first : first + _TEXTS_AT_A_TIME]
            )
            lengths[first : first + len(rows)] = list(map(len, rows))
            ids.append(np.fromiter(chain.from_iterable(rows), np.int32))
        return cls(np.concatenate(ids), lengths)

    def padded(self, width: int, pad_id: int) -> tuple[Tensor, Tensor]:
        """(B, width) ids and (B,) lengths."""
        ids = np.full((len(self.lengths), width), pad_id, np.int64)
        ids[np.arange(width) < self.lengths[:, None]] = self.ids
        return torch.from_numpy(ids), torch.from_numpy(self.lengths)
