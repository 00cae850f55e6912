"""A batch of texts as tensors: what envs hold, policies write and rewards read."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from textenv.errors import InputError, require
from textenv.tokenization.rows import Rows
from textenv.tokenization.stopping import StopStrings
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
        example_ids: (B,) each row's place in `table`.
        limits: (B,) the most tokens that each row may have, if under T. It is 0 once a stop string has ended it.
        table: The examples that the rows came from: an array of dicts from a column's name to its value.
        stop: The strings that end an episode.
    """

    vocabulary: Vocabulary
    ids: Tensor
    lengths: Tensor
    prompt_lengths: Tensor
    sources: Tensor | None = None
    targets: Tensor | None = None
    example_ids: Tensor | None = None
    limits: Tensor | None = None
    table: np.ndarray | None = field(default=None, repr=False)
    stop: StopStrings | None = None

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
    def from_prompts(cls, vocabulary: Vocabulary, prompts: Sequence[Any], max_length: int) -> Self:
        """Episodes that have only begun, with room for `max_length` tokens. An empty prompt is unconditional."""
        rows = Rows.of(vocabulary, prompts, prompts=True)
        for row in np.flatnonzero(rows.lengths >= max_length).tolist():
            raise InputError(
                f"The prompt {prompts[row]!r:.62} has {rows.lengths[row]} tokens, which leaves no room under "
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
        first, columns = batches[0], list[Any]()
        for parts in zip(*(batch._fields for batch in batches), strict=True):
            if parts[0] is not None and parts[0].ndim == 2:
                longest, pad_id = max(part.shape[1] for part in parts), first.vocabulary.pad_id
                parts = tuple(torch.constant_pad_nd(x, (0, longest - x.shape[1]), pad_id) for x in parts)
            columns.append(None if any(part is None for part in parts) else torch.cat(parts))
        joined = first._with_fields(columns)
        if all(batch.table is first.table for batch in batches):
            return joined
        return joined.with_examples([example for batch in batches for example in batch.examples])

    def rewriting(self, sources: Sequence[str], max_length: int, *, exact: bool = False) -> Self:
        """These episodes, each with a source. One of `max_length` tokens or more is refused, and never cut.

        With `exact`, the ids are those of a prompt, with all the special tokens that the tokenizer adds.
        """
        rows = Rows.of(self.vocabulary, sources, prompts=exact)
        for row in np.flatnonzero((rows.lengths == 0) | (rows.lengths >= max_length)).tolist():
            raise InputError(
                f"The source {sources[row][:60]!r} has {rows.lengths[row]} tokens, and it may have from 1 to "
                f"{max_length - 1}. Split it into sentences, or train with a higher max_length."
            )
        ids = rows.padded(max_length, self.vocabulary.pad_id)[0].to(self.device)
        return replace(self, sources=ids).with_examples([{"source": source} for source in sources])

    def with_examples(self, examples: Sequence[Mapping[str, Any]]) -> Self:
        """These episodes, each with the example that it came from. Equal examples get the same id."""
        first: dict[str, int] = {}
        ids = [first.setdefault(repr(example), row) for row, example in enumerate(examples)]
        table = np.fromiter(examples, dtype=object, count=len(examples))
        return replace(self, example_ids=self.lengths.new_tensor(ids), table=table)

    def with_targets(self, targets: Tensor) -> Self:
        return replace(self, targets=targets.to(self.device))

    def ahead(self, count: int) -> Tensor:
        """(B, count) the columns of each row's next tokens, which stop at the last."""
        return (self.lengths[:, None] + torch.arange(count, device=self.device)).clamp(max=self.seq_len - 1)

    def extended(self, tokens: Tensor) -> Self:
        """With (B, L) more tokens: as many of each row's as it has room for, up to and with the first end token."""
        if not tokens.shape[1]:
            return self
        before_end = (self.vocabulary.is_end(tokens).cumsum(1) == 0).sum(1)
        counts = (before_end + 1).clamp(max=tokens.shape[1]).minimum(self.room)
        offsets = self.positions - self.lengths[:, None]
        new = (offsets >= 0) & (offsets < counts[:, None])
        ids = torch.where(new, tokens.gather(1, offsets.clamp(0, tokens.shape[1] - 1)), self.ids)
        longer = replace(self, ids=ids, lengths=self.lengths + counts)
        return longer.cut_at_stop(new) if self.stop else longer

    def cut_at_stop(self, new: Tensor) -> Self:
        """With each row ended at the first of its `new` tokens, a (B, T) mask, that completes a stop string."""
        assert self.stop is not None
        assert self.limits is not None
        found = self.stop.find(*(tensor.numpy(force=True) for tensor in (self.ids, self.prompt_lengths, new)))
        stops = torch.from_numpy(found).to(self.device)
        lengths = stops.where(stops > 0, self.lengths)
        ids = self.ids.masked_fill(self.positions >= lengths[:, None], self.vocabulary.pad_id)
        return replace(self, ids=ids, lengths=lengths, limits=self.limits * (stops == 0))

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """The fields that have a row for each episode, in order."""
        return tuple(tensor for tensor in self._fields if tensor is not None)

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """With `function` applied to each of `tensors`."""
        return self._with_fields([None if tensor is None else function(tensor) for tensor in self._fields])

    @property
    def _fields(self) -> tuple[Any, ...]:
        return self.ids, self.lengths, self.prompt_lengths, self.sources, self.targets, self.example_ids, self.limits

    def _with_fields(self, fields: Sequence[Any]) -> Self:
        values: Any = *fields, self.table, self.stop
        return type(self)(self.vocabulary, *values)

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
            return self.map(lambda tensor: tensor.index_select(0, rows))
        return self.map(lambda tensor: tensor[rows])

    def to(self, device: torch.device | str) -> Self:
        return self.map(lambda tensor: tensor.to(device))

    def group_keys(self) -> Tensor:
        """(B, K) numbers that are the same for rows that were given the same example, prompt, source and target."""
        given = [torch.where(self.positions < self.prompt_lengths[:, None], self.ids, -1), self.sources]
        numbers = self.targets if self.targets is None else self.targets.view(torch.int32), self.example_ids
        return torch.column_stack([part for part in (*given, *numbers) if part is not None])

    def groups(self) -> Tensor:
        """(B,) numbers from 0, the same for rows with the same `group_keys`."""
        return self.group_keys().unique(dim=0, return_inverse=True)[1]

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

    @cached_property
    def text_lengths(self) -> Tensor:
        """(B,) tokens of text, which the end token is not."""
        last = self.lengths - 1
        final = self.ids.gather(1, last.clamp(min=0).unsqueeze(1)).squeeze(1)
        return last.where(self.vocabulary.is_end(final) & (last >= self.prompt_lengths), self.lengths)

    @property
    def ended(self) -> Tensor:
        """(B,) true where the row has an end token or a stop string, or has no room for another token."""
        return self.room == 0

    @property
    def capped(self) -> Tensor:
        """(B,) true where the row was cut off by `max_length` or `max_new_tokens`."""
        return self.text_lengths == (self.seq_len if self.limits is None else self.limits.where(self.limits > 0, -1))

    @property
    def room(self) -> Tensor:
        """(B,) how many more tokens each row may take."""
        limits = self.seq_len if self.limits is None else self.limits.clamp(max=self.seq_len)
        return (limits - self.lengths).clamp(min=0) * (self.text_lengths == self.lengths)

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
    def examples(self) -> list[Mapping[str, Any]]:
        """The example that each row came from, or an empty one if that is not known. Read them, and change none."""
        if self.table is None or self.example_ids is None:
            return [{}] * len(self)
        return self.table[self.example_ids.numpy(force=True)].tolist()

    @property
    def column_names(self) -> list[str]:
        return list(dict.fromkeys(name for example in self.examples for name in example))

    def column(self, name: str) -> list[Any]:
        """Each row's value in its example's column `name`, or None if only other rows have that."""
        if name not in (names := self.column_names):
            raise InputError(f"The examples have no column {name!r}. They have {', '.join(names) or 'none'}.")
        return [deepcopy(example.get(name)) for example in self.examples]

    @property
    def source_texts(self) -> list[str]:
        return list(self._source_texts)

    @property
    def texts(self) -> list[str]:
        """Each prompt with its completion. For a chat, each message's content is on a line of its own."""
        return list(self._texts)

    @property
    def prompts(self) -> list[Any]:
        """Each as it was given: a string, or a list of messages."""
        return self.column("prompt") if "prompt" in self.column_names else list(self._prompts)

    @property
    def completions(self) -> list[str]:
        return list(self._completions)

    @property
    def completion_ids(self) -> list[list[int]]:
        return [list(completion) for _, completion in self._parts]

    @cached_property
    def _source_texts(self) -> list[str]:
        if self.targets is None and "prompt" in self.column_names:  # An encoder's ids hold special tokens too.
            return self.prompts
        return self.vocabulary.decode_all(self.source_ids.numpy(force=True))

    @cached_property
    def _texts(self) -> list[str]:
        if not self.vocabulary.exact_prompts or not self.prompt_lengths.any():
            return self.vocabulary.decode_all(self.ids.numpy(force=True))
        rows = zip(self.prompts, self._completions, self.ids.tolist(), self.text_lengths.tolist(), strict=True)
        return [
            self.vocabulary.decode_prompt(ids[:length])
            if isinstance(prompt, str)
            else "\n".join([*(message["content"] for message in prompt), completion])
            for prompt, completion, ids, length in rows
        ]

    @cached_property
    def _prompts(self) -> list[str]:
        return [self.vocabulary.decode_prompt(prompt) if prompt else "" for prompt, _ in self._parts]

    @cached_property
    def _completions(self) -> list[str]:
        return [self.vocabulary.decode(ids) for _, ids in self._parts] if self.prompt_lengths.any() else self._texts

    @cached_property
    def _parts(self) -> list[tuple[list[int], list[int]]]:
        rows = zip(self.ids.tolist(), self.prompt_lengths.tolist(), self.lengths.tolist(), strict=True)
        return [(ids[:start], ids[start:end]) for ids, start, end in rows]


def _tensor(values: np.ndarray | Tensor) -> Tensor:
    return values if isinstance(values, Tensor) else torch.tensor(values)
