"""The rules of an episode, written once for a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.plugins import Chunk, Scores
from textenv.plugins.stepping import StepRewards
from textenv.policies.base import special_mask
from textenv.tasks.base import Task


@dataclass(frozen=True)
class Endings:
    """The episodes that a step ended: their rows in the batch, what they generated and what it earned."""

    rows: np.ndarray
    arrays: Any
    episodes: Episodes
    scores: Scores
    num_examples: int

    def info(self) -> dict[str, Any]:
        """The last step's `info`, with a row for each ending."""
        ids, scores = self.arrays.example_ids, self.scores
        return {
            "example": np.where(ids < self.num_examples, ids, -1),
            "capped": self.episodes.capped.numpy(force=True),
            "text": np.array(self.episodes.texts, dtype=object),
            "length": self.episodes.text_lengths.numpy(force=True),
            "reward_terms": {name: total.numpy(force=True).astype(float) for name, total in scores.terms.items()},
            "scored": scores.scored.numpy(force=True),
            "token_rewards": scores.token_rewards.numpy(force=True),
        }


class Core:
    """B episodes of one task, stepped together. A row that has ended ignores its actions until it is restarted.

    The running `Episodes` hold NumPy arrays, whose small operations are several times faster than PyTorch's. Rewards
    get them as tensors on the task's device.

    Attributes:
        live: (B,) true where an episode is running.
    """

    def __init__(self, task: Task, size: int) -> None:
        self.task, vocabulary = task, task.vocabulary
        self.action_space = spaces.Discrete(len(vocabulary))
        self.observation_space = _observation_space(task)
        special = special_mask(vocabulary)
        self._special, self._ordinary = special.to(task.device), ~special.numpy()
        self._tokens = np.where(self._ordinary, np.arange(len(vocabulary)), vocabulary.eos_id)
        self._goes_on = ~vocabulary.is_end(np.arange(len(vocabulary)))
        self._allowed: Tensor | None = None
        self._prompts, examples = _as_arrays(task.prompts), task.prompts.table
        # After the task's examples, the table has a place for each row, to hold one that a reset's options gave.
        self._table = np.concatenate([np.empty(0, object) if examples is None else examples, np.full(size, {})])
        self._running = _as_arrays(replace(task.blank(size), table=self._table))
        self._first_posed = len(self._table) - size
        self._size, self.live = size, np.zeros(size, dtype=bool)
        for plugin in task.reward.plugins:
            plugin.prepare(vocabulary, task.device)  # So that a plug-in that refuses this env does so at once.
            plugin.check(task.prompts)
        with torch.no_grad():
            self._rewards = StepRewards(task.reward, self.episodes())

    def restart(self, rows: np.ndarray, choices: Any) -> None:
        """Begin these of the task's prompts in `rows`: one number for all, or one each."""
        self._begin(rows, [column.take(choices, 0) for column in self._prompts.tensors])

    def pose(self, rows: np.ndarray, fresh: Episodes) -> None:
        """Begin the `fresh` episodes, which are not among the task's prompts, in `rows`."""
        self._table[self._first_posed + rows] = fresh.examples
        self._begin(rows, replace(_as_arrays(fresh), example_ids=self._first_posed + rows).tensors)

    def step(self, actions: object) -> tuple[np.ndarray, Endings | None]:
        """Write one token in each live row. Returns the (B,) rewards, and the episodes that have now ended."""
        running, chosen, (rows,) = self._running, self._checked(actions), self.live.nonzero()
        if self.task.reward.constraints:
            chosen, self._allowed = self._within_constraints(chosen), None
        tokens, columns = chosen[rows], running.lengths[rows]
        running.ids[rows, columns] = tokens
        running.lengths[rows] = lengths = columns + 1
        if running.stop:
            new = np.zeros_like(running.ids, dtype=bool)
            new[rows, columns] = True
            running.limits[running.stop.find(running.ids, running.prompt_lengths, new) > 0] = 0
        limits = self.task.max_length if running.limits is None else running.limits[rows]
        self.live[rows] = going = (lengths < limits) & self._goes_on[tokens]
        rewards = self._paid_at_once() if self._rewards.dense else np.zeros(self._size)
        if np.count_nonzero(going) == len(going):
            return rewards, None
        endings = self._settled(rows[ended := ~going], tokens[ended])
        paid = endings.scores.step_rewards.numpy(force=True)
        rewards[endings.rows] = paid[np.arange(len(paid)), columns[ended]]
        return rewards, endings

    def action_masks(self) -> np.ndarray:
        """(B, V) false at the special ids, and at the tokens that a constraint forbids next. It is read-only."""
        masks = self._allowed_next().numpy(force=True) if self.task.reward.constraints else self._ordinary
        return np.broadcast_to(masks, (self._size, len(self._ordinary)))

    def episodes(self) -> Episodes:
        """A view of the running episodes, good until the next step or restart."""
        return self._running.map(self._tensor)

    def snapshot(self) -> Episodes:
        """A copy of them, which later steps and restarts leave alone."""
        episodes = self.episodes()
        return episodes.map(torch.clone).with_examples(episodes.examples)

    def observations(self) -> Any:
        """A row for each episode, in new arrays."""
        return self._running.observations(np.ndarray.copy)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.task.device)

    def _begin(self, rows: np.ndarray, fresh: Sequence[Any]) -> None:
        for running, new in zip(self._running.tensors, fresh, strict=True):
            running[rows] = new
        self.live[rows], self._allowed = True, None
        if self._rewards.dense:
            self._rewards.restart(self._tensor(rows), self.episodes())

    @torch.no_grad()
    def _paid_at_once(self) -> np.ndarray:
        """(B,) what each row's newest token earns before its episode ends."""
        episodes, columns = self.episodes(), self._tensor((self._running.lengths[:, None] - 1).clip(min=0))
        paid = self._rewards.pay(Chunk(episodes, episodes.ids.gather(1, columns), columns))
        return np.where(self.live, paid.numpy(force=True).astype(float), 0)

    @torch.no_grad()
    def _settled(self, rows: np.ndarray, last_tokens: np.ndarray) -> Endings:
        arrays = self._running.map(lambda column: column.take(rows, 0))
        finished, text_lengths = arrays.map(self._tensor), arrays.lengths - ~self._goes_on[last_tokens]
        vars(finished)["text_lengths"] = self._tensor(text_lengths)  # Known here, and costly to work out again.
        return Endings(rows, arrays, finished, self._rewards.settle(self._tensor(rows), finished), self._first_posed)

    @torch.no_grad()
    def _allowed_next(self) -> Tensor:
        if self._allowed is None:
            states = self._rewards.states
            allowed = states.allowed(self._special).where(self._tensor(self.live)[:, None], ~self._special)
            states.check(~allowed.any(1), self.episodes())
            self._allowed = allowed
        return self._allowed

    def _within_constraints(self, chosen: np.ndarray) -> np.ndarray:
        """A forbidden token is taken as the end token or, if that is forbidden too, as the first that is allowed."""
        allowed, eos_id, tokens = self._allowed_next(), self.task.vocabulary.eos_id, self._tensor(chosen)
        fallback = allowed.max(1).indices.masked_fill(allowed[:, eos_id], eos_id)
        return tokens.where(allowed.gather(1, tokens[:, None])[:, 0], fallback).numpy(force=True)

    def _checked(self, actions: object) -> np.ndarray:
        """The tokens that `actions` stand for."""
        ids = actions.numpy(force=True) if isinstance(actions, Tensor) else np.asarray(actions)
        size, last = self._size, len(self._tokens) - 1
        # As unsigned numbers, negative ones are too large.
        if ids.size != size or ids.dtype.kind not in "iu" or np.count_nonzero(ids.astype(np.uint64) > last):
            raise InputError(f"A step takes {size} whole number(s) from 0 to {last}, not {actions!r}.")
        return self._tokens[ids.reshape(size)]


def _as_arrays(episodes: Episodes) -> Any:
    return episodes.map(cast(Any, partial(Tensor.numpy, force=True)))


def observation_row(observations: Any, row: int | None) -> Any:
    """One episode's observation from a batch's or, with None, a batch from one episode's."""
    if isinstance(observations, Mapping):
        return {key: values[row] for key, values in observations.items()}
    return observations[row]


def _observation_space(task: Task) -> spaces.Space[Any]:
    def ids() -> spaces.Box:
        return spaces.Box(0, len(task.vocabulary) - 1, (task.max_length,), np.int64)

    if task.blank(1).sources is None:
        space = ids()
        space.prompted = bool(task.prompts.lengths.any())  # type: ignore[attr-defined]
        return space
    parts: dict[str, spaces.Space[Any]] = {"output": ids(), "source": ids()}
    if task.goal:
        parts["target"] = spaces.Box(*np.array([[task.goal.low], [task.goal.high]], np.float32))
    return spaces.Dict(list(parts.items()))
