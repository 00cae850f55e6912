"""A batch of texts as tensors: what envs hold, policies write and rewards read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import register_pytree_node

from textenv.errors import InputError, require
from textenv.tokenization.rows import Rows
from textenv.tokenization.vocabulary import Vocabulary

_FEWEST_TO_SORT, _MOST_IN_BUCKET = 48, 256

Observations = np.ndarray | Tensor | Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Episodes:
    """B episodes of at most T tokens. A row is its prompt, then what the agent wrote, then padding.

    Attributes:
        vocabulary: What the ids mean.
        ids: (B, T) token ids.
        lengths: (B,) tokens in each row, counting the prompt and the end token.
        prompt_lengths: (B,) how many of them were given, not written.
        sources: (B, S) the padded ids of what each row rewrites, in the envs that have that.
        targets: (B,) the level that it is asked for, or the number of the style.
    """

    vocabulary: Vocabulary
    ids: Tensor
    lengths: Tensor
    prompt_lengths: Tensor
    sources: Tensor | None = None
    targets: Tensor | None = None

    @classmethod
    def from_texts(cls, vocabulary: Vocabulary, texts: Sequence[str], max_length: int | None = None) -> Self:
        """Finished episodes that wrote `texts`. Those that do not fit `max_length`, end token and all, are left out."""
        return cls.from_rows(vocabulary, Rows.of(vocabulary, texts), max_length)

    @classmethod
    def from_rows(cls, vocabulary: Vocabulary, rows: Rows, max_length: int | None = None) -> Self:
        """The same, from the texts' ids."""
        if max_length is not None and (long := rows.lengths >= max_length).any():
            rows = Rows(rows.ids[~long.repeat(rows.lengths)], rows.lengths[~long])
        ids, lengths = rows.padded(int(rows.lengths.max(initial=0)) + 1, vocabulary.pad_id)
        ids.scatter_(1, lengths[:, None], vocabulary.eos_id)
        return cls(vocabulary, ids, lengths + 1, torch.zeros_like(lengths))

    @classmethod
    def from_prompts(cls, vocabulary: Vocabulary, prompts: Sequence[str], max_length: int) -> Self:
        """Episodes that have only begun, with room for `max_length` tokens. An empty prompt starts from nothing."""
        for prompt in prompts:
            if not isinstance(prompt, str):
                raise InputError(f"A prompt is a string, not {prompt!r}.")
        rows = Rows.of(vocabulary, prompts)
        for row in np.flatnonzero(rows.lengths >= max_length).tolist():
            raise InputError(
                f"The prompt {prompts[row][:60]!r} has {rows.lengths[row]} tokens, which leaves no room under "
                f"max_length={max_length}. Shorten it or raise max_length."
            )
        ids, lengths = rows.padded(max_length, vocabulary.pad_id)
        return cls(vocabulary, ids, lengths, lengths.clone())

    @classmethod
    def from_observations(cls, vocabulary: Vocabulary, observations: Observations) -> Self:
        """Episodes as an env shows them, in a batch. No prompt shows there, so all tokens count as written."""
        if isinstance(observations, Mapping):
            sources = _tensor(observations["source"]).long()
            targets = _tensor(observations["target"])[:, 0].float() if "target" in observations else None
            return replace(cls.from_observations(vocabulary, observations["output"]), sources=sources, targets=targets)
        ids = observations.long() if isinstance(observations, Tensor) else _tensor(observations)
        require(
            ids.ndim == 2 and not ids.is_floating_point() and 0 <= ids.min() <= ids.max() < len(vocabulary),
            "A policy reads observations of token ids, as the env gives them. No wrapper may change their form.",
        )
        lengths = ((ids != vocabulary.pad_id) * torch.arange(1, ids.shape[1] + 1, device=ids.device)).amax(1)
        return cls(vocabulary, ids.long(), lengths, torch.zeros_like(lengths))

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """The rows of all `batches`, padded to the widest."""
        vocabulary, columns = batches[0].vocabulary, []
        for parts in zip(*(batch.tensors for batch in batches), strict=True):
            if parts[0].ndim == 2:
                width = max(part.shape[1] for part in parts)
                parts = tuple(torch.constant_pad_nd(x, (0, width - x.shape[1]), vocabulary.pad_id) for x in parts)
            columns.append(torch.cat(parts))
        return cls(vocabulary, *columns)

    def rewriting(self, sources: Sequence[str], max_length: int) -> Self:
        """These episodes, each with a source. One of `max_length` tokens or more is refused, and never cut."""
        rows = Rows.of(self.vocabulary, sources)
        for row in np.flatnonzero((rows.lengths == 0) | (rows.lengths >= max_length)).tolist():
            raise InputError(
                f"The source {sources[row][:60]!r} has {rows.lengths[row]} tokens, and it may have from 1 to "
                f"{max_length - 1}. Split it into sentences, or train with a higher max_length."
            )
        return replace(self, sources=rows.padded(max_length, self.vocabulary.pad_id)[0].to(self.device))

    def with_targets(self, targets: Tensor) -> Self:
        return replace(self, targets=targets.to(self.device))

    def ahead(self, count: int) -> Tensor:
        """(B, count) the columns of each row's next tokens, which stop at the last."""
        return (self.lengths[:, None] + torch.arange(count, device=self.device)).clamp(max=self.seq_len - 1)

    def extended(self, tokens: Tensor) -> Self:
        """With (B, L) more tokens: as many of each row's as it has room for, up to and with the first end token."""
        if not tokens.shape[1]:
            return self
        before_end = ((tokens == self.vocabulary.eos_id).cumsum(1) == 0).sum(1)
        counts = (before_end + 1).clamp(max=tokens.shape[1]).minimum(self.room)
        offsets = self.positions - self.lengths[:, None]
        new = tokens.gather(1, offsets.clamp(0, tokens.shape[1] - 1))
        ids = torch.where((offsets >= 0) & (offsets < counts[:, None]), new, self.ids)
        return replace(self, ids=ids, lengths=self.lengths + counts)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """The fields that have a row for each episode, in order."""
        fields = self.ids, self.lengths, self.prompt_lengths, self.sources, self.targets
        return tuple(tensor for tensor in fields if tensor is not None)

    def observations(self, copy: Callable[[Tensor], Any] = torch.clone) -> Any:
        """As an env shows them: the ids, or a dict of the output, the source and the target."""
        if self.sources is None:
            return copy(self.ids)
        target = {} if self.targets is None else {"target": copy(self.targets)[:, None]}
        return {"output": copy(self.ids), "source": copy(self.sources), **target}

    def __len__(self) -> int:
        return self.ids.shape[0]

    def __getitem__(self, rows: Tensor | slice) -> Self:
        if isinstance(rows, Tensor) and rows.dtype == torch.long and rows.device == self.device:
            return type(self)(self.vocabulary, *[tensor.index_select(0, rows) for tensor in self.tensors])
        return type(self)(self.vocabulary, *[tensor[rows] for tensor in self.tensors])

    def to(self, device: torch.device | str) -> Self:
        return type(self)(self.vocabulary, *[tensor.to(device) for tensor in self.tensors])

    def groups(self) -> Tensor:
        """(B,) numbers from 0, the same for rows that were given the same prompt, source and target."""
        given = torch.where(self.positions < self.prompt_lengths[:, None], self.ids, -1)
        if self.sources is not None:
            given = torch.cat([given, self.sources], dim=1)
        if self.targets is not None:
            given = torch.cat([given, self.targets.view(torch.int32)[:, None]], dim=1)
        return given.unique(dim=0, return_inverse=True)[1]

    def trimmed(self) -> Self:
        """Without the columns that are padding in every row."""
        return replace(self, ids=self.ids[:, : int(self.lengths.max())])

    def batches(self, size: int) -> list[Self]:
        """Consecutive trimmed batches of at most `size` rows."""
        return [self[start : start + size].trimmed() for start in range(0, len(self), size)]

    def buckets(self) -> list[tuple[Tensor, Self]]:
        """Trimmed batches of like length, each with its rows here. A network then spends about half as much on padding.

        Where lengths have a long tail, the longest sixth are set apart. A GPU is better off with one batch.
        """
        if not self.ids.is_cpu or len(self) < _FEWEST_TO_SORT:
            return [(torch.arange(len(self), device=self.device), self.trimmed())]
        alike = self.lengths.sum() > 0.7 * len(self) * self.lengths.max()
        parts = self.lengths.argsort(stable=True).tensor_split([] if alike else [len(self) * 5 // 6])
        return [(rows, self[rows].trimmed()) for part in parts for rows in part.split(_MOST_IN_BUCKET)]

    def per_token(self, compute: Callable[[Tensor, Self], Tensor]) -> Tensor:
        """(B, T) from `compute(rows, bucket)` on each of `buckets`, and 0 past a bucket's width."""
        buckets = self.buckets()
        parts = [torch.constant_pad_nd(compute(rows, part), (0, self.seq_len - part.seq_len)) for rows, part in buckets]
        return torch.cat(parts)[torch.cat([rows for rows, _ in buckets]).argsort()]

    @property
    def seq_len(self) -> int:
        return self.ids.shape[1]

    @property
    def device(self) -> torch.device:
        return self.ids.device

    @property
    def positions(self) -> Tensor:
        """(B, T) the column of each token."""
        return torch.arange(self.seq_len, device=self.device).expand_as(self.ids)

    @property
    def written(self) -> Tensor:
        """(B, T) true at the tokens that the agent chose: neither prompt nor padding."""
        positions = self.positions
        return (positions >= self.prompt_lengths[:, None]) & (positions < self.lengths[:, None])

    @property
    def last(self) -> Tensor:
        """(B, T) true at each row's final token."""
        return torch.arange(1, self.seq_len + 1, device=self.device) == self.lengths[:, None]

    @property
    def text_lengths(self) -> Tensor:
        """(B,) tokens of text, which the end token is not."""
        final = self.ids.gather(1, (self.lengths - 1).clamp(min=0)[:, None])[:, 0]
        return self.lengths - (final == self.vocabulary.eos_id).long()

    @property
    def ended(self) -> Tensor:
        """(B,) true where the row has its end token, or has no room for another."""
        return self.room == 0

    @property
    def room(self) -> Tensor:
        """(B,) how many more tokens each row may take."""
        return (self.seq_len - self.lengths) * (self.text_lengths == self.lengths)

    @property
    def source_ids(self) -> Tensor:
        if self.sources is None:
            raise InputError("These episodes have no source. Use Simplify-v0 or Transfer-v0, or give source=.")
        return self.sources

    @property
    def source_lengths(self) -> Tensor:
        return (self.source_ids != self.vocabulary.pad_id).sum(1)

    @property
    def target_values(self) -> Tensor:
        if self.targets is None:
            raise InputError("These episodes have no target. Use Simplify-v0 or Transfer-v0.")
        return self.targets

    # Each of these gives a new list, so that no reward can change what the next one sees.

    @property
    def source_texts(self) -> list[str]:
        return list(self._source_texts)

    @property
    def texts(self) -> list[str]:
        """Each prompt with its completion."""
        return list(self._texts)

    @property
    def prompts(self) -> list[str]:
        return list(self._prompts)

    @property
    def completions(self) -> list[str]:
        return list(self._completions)

    @property
    def completion_ids(self) -> list[list[int]]:
        return [list(completion) for _, completion in self._parts]

    @cached_property
    def _source_texts(self) -> list[str]:
        return self.vocabulary.decode_all(self.source_ids.numpy(force=True))

    @cached_property
    def _texts(self) -> list[str]:
        return self.vocabulary.decode_all(self.ids.numpy(force=True))

    @cached_property
    def _prompts(self) -> list[str]:
        return [self.vocabulary.decode(prompt) if prompt else "" for prompt, _ in self._parts]

    @cached_property
    def _completions(self) -> list[str]:
        return [self.vocabulary.decode(ids) for _, ids in self._parts] if any(self._prompts) else self._texts

    @cached_property
    def _parts(self) -> list[tuple[list[int], list[int]]]:
        rows = zip(self.ids.tolist(), self.prompt_lengths.tolist(), self.lengths.tolist(), strict=True)
        return [(ids[:start], ids[start:end]) for ids, start, end in rows]


register_pytree_node(
    Episodes, lambda e: (list(e.tensors), e.vocabulary), lambda tensors, words: Episodes(words, *tensors)
)


def _tensor(values: np.ndarray | Tensor) -> Tensor:
    return values if isinstance(values, Tensor) else torch.tensor(values)
