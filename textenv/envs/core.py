"""The rules of an episode, written once for a batch of tensors on a device."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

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

    rows: Tensor
    episodes: Episodes
    scores: Scores
    num_examples: int

    def info(self) -> dict[str, Any]:
        """The last step's `info`, with a row for each ending."""
        ids = self.episodes.example_ids.numpy(force=True)  # type: ignore[union-attr]
        return {
            "example": np.where(ids < self.num_examples, ids, -1),
            "capped": self.episodes.capped.numpy(force=True),
            "text": np.array(self.episodes.texts, dtype=object),
            "length": self.episodes.text_lengths.numpy(force=True),
            "reward_terms": {name: total.double().numpy(force=True) for name, total in self.scores.terms.items()},
            "scored": self.scores.scored.numpy(force=True),
            "token_rewards": self.scores.token_rewards.numpy(force=True),
        }


class Core:
    """B episodes of one task, stepped together. A row that has ended ignores its actions until it is restarted."""

    def __init__(self, task: Task, size: int) -> None:
        self.task, vocabulary = task, task.vocabulary
        self.action_space = spaces.Discrete(len(vocabulary))
        self.observation_space = _observation_space(task)
        special = special_mask(vocabulary)
        self._special, self._ordinary = special.to(task.device), ~special.numpy()
        self._tokens = np.where(self._ordinary, np.arange(len(vocabulary)), vocabulary.eos_id)
        self._allowed: Tensor | None = None
        # After the task's examples, the table has a place for each row, to hold one that a reset's options gave.
        self._examples = task.prompts.table
        self._table = np.concatenate(
            [np.empty(0, object) if self._examples is None else self._examples, np.full(size, {})]
        )
        self._running = replace(task.blank(size), table=self._table)
        self._first_posed = len(self._table) - size
        self._size = size
        self.live = torch.zeros(size, dtype=torch.bool, device=task.device)
        for plugin in task.reward.plugins:
            plugin.prepare(vocabulary, task.device)  # So that a plug-in that refuses this env does so at once.
            plugin.check(task.prompts)
        with torch.no_grad():
            self._rewards = StepRewards(task.reward, self._running)

    def restart(self, rows: np.ndarray, fresh: Episodes) -> None:
        """Begin the `fresh` episodes in `rows`."""
        index = torch.as_tensor(rows, device=self.task.device)
        if fresh.table is not self._examples:
            self._table[self._first_posed + rows] = fresh.examples
            fresh = replace(fresh, example_ids=self._first_posed + index, table=self._table)
        for running, new in zip(self._running.tensors, fresh.tensors, strict=True):
            running.index_copy_(0, index, new)
        self.live = self.live.index_fill(0, index, True)
        if self._rewards.dense:
            self._rewards.restart(index, self.episodes())
        self._allowed = None

    @torch.no_grad()
    def step(self, actions: object) -> tuple[Tensor, Endings | None]:
        """Write one token in each live row. Returns the (B,) rewards, and the episodes that have now ended."""
        running, live, width = self._running, self.live, self.task.max_length
        chosen, columns = self._checked(actions), running.lengths.clamp(max=width - 1).unsqueeze(1)
        if self.task.reward.constraints:
            chosen, self._allowed = self._within_constraints(chosen), None
        tokens = torch.where(live.unsqueeze(1), chosen.unsqueeze(1), running.ids.gather(1, columns))
        running.ids.scatter_(1, columns, tokens)
        running.lengths.add_(live)
        if running.stop and running.limits is not None:
            running.limits.copy_(running.cut_at_stop(running.last & live[:, None]).limits)  # type: ignore[arg-type]
        has_room = running.lengths < (width if running.limits is None else running.limits)
        self.live = live & has_room & ~self.task.vocabulary.is_end(chosen)
        if self._rewards.dense:
            rewards = torch.where(self.live, self._rewards.pay(Chunk(self.episodes(), tokens, columns)), 0.0)
        else:
            rewards = torch.zeros_like(live, dtype=torch.float32)
        if self.live.equal(live):
            return rewards, None
        rows = torch.nonzero(live ^ self.live)[:, 0]
        finished = running[rows]
        scores = self._rewards.settle(rows, finished)
        rewards.index_copy_(0, rows, scores.step_rewards.gather(1, columns.index_select(0, rows)).squeeze(1))
        return rewards, Endings(rows, finished, scores, self._first_posed)

    def action_masks(self) -> np.ndarray:
        """(B, V) false at the special ids, and at the tokens that a constraint forbids next. It is read-only."""
        masks = self._allowed_next().numpy(force=True) if self.task.reward.constraints else self._ordinary
        return np.broadcast_to(masks, (self._size, len(self._ordinary)))

    def episodes(self) -> Episodes:
        """A view of the running episodes, good until the next step or restart."""
        return self._running.map(lambda tensor: tensor)

    def snapshot(self) -> Episodes:
        """A copy of them, which later steps and restarts leave alone."""
        return self._running.map(torch.clone).with_examples(self._running.examples)

    def observations(self) -> Any:
        """A row for each episode, in new arrays."""
        return arrays(self._running)

    @torch.no_grad()
    def _allowed_next(self) -> Tensor:
        if self._allowed is None:
            states = self._rewards.states
            allowed = states.allowed(self._special).where(self.live[:, None], ~self._special)
            states.check(~allowed.any(1), self.episodes())
            self._allowed = allowed
        return self._allowed

    def _within_constraints(self, chosen: Tensor) -> Tensor:
        """A forbidden token is taken as the end token or, if that is forbidden too, as the first that is allowed."""
        allowed, eos_id = self._allowed_next(), self.task.vocabulary.eos_id
        fallback = allowed.max(1).indices.masked_fill(allowed[:, eos_id], eos_id)
        return chosen.where(allowed.gather(1, chosen[:, None])[:, 0], fallback)

    def _checked(self, actions: object) -> Tensor:
        """The tokens that `actions` stand for."""
        ids = actions.numpy(force=True) if isinstance(actions, Tensor) else np.asarray(actions)
        size, last = self._size, len(self._tokens) - 1
        # As unsigned numbers, negative ones are too large.
        if ids.size != size or ids.dtype.kind not in "iu" or ids.astype(np.uint64).max() > last:
            raise InputError(f"A step takes {size} whole number(s) from 0 to {last}, not {actions!r}.")
        return torch.from_numpy(self._tokens[ids.reshape(size)]).to(self.task.device)


def arrays(episodes: Episodes) -> Any:
    """The observations of `episodes`, in NumPy."""
    return episodes.observations(lambda tensor: tensor.numpy(force=True).copy())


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
