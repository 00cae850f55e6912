"""Paying a reward one step at a time."""

from collections.abc import Iterable

import torch
from torch import Tensor

from textenv.episodes import Episodes
from textenv.plugins.base import Chunk, DenseReward, Plugin, Reward
from textenv.plugins.terms import Scores, Values
from textenv.states import State, advance_ragged, put_rows, take_rows


class DenseStates:
    """The states of the dense ones among `plugins`, for a batch of episodes that have got as far as their prompts."""

    def __init__(self, plugins: Iterable[Plugin], episodes: Episodes) -> None:
        self._states = {
            plugin: _after_prompts(plugin, episodes) for plugin in plugins if isinstance(plugin, DenseReward)
        }

    def restart(self, rows: Tensor, episodes: Episodes) -> None:
        """Begin `episodes` in `rows`."""
        for plugin, state in self._states.items():
            self._states[plugin] = put_rows(state, rows, _after_prompts(plugin, episodes))

    def advance(self, chunk: Chunk) -> Values:
        """Take every row through `chunk`, and give each plug-in's values for it."""
        values: dict[Plugin, Tensor] = {}
        for plugin, state in self._states.items():
            values[plugin], self._states[plugin] = plugin.checked_advance(chunk, state)
        return values

    def try_out(self, rows: Tensor, chunk: Chunk) -> Values:
        """The values that `rows`, which may repeat, would get for `chunk`. The states stay as they are."""
        return {
            plugin: plugin.checked_advance(chunk, take_rows(state, rows))[0] for plugin, state in self._states.items()
        }


class Ledger:
    """Pays a batch of running episodes, and remembers what the dense plug-ins have given each so far."""

    def __init__(self, reward: Reward, episodes: Episodes) -> None:
        self._reward, self.states = reward, DenseStates(reward.plugins, episodes)
        self.dense = any(plugin.dense for plugin in reward.plugins)
        self._immediate = [term for term in reward.terms.values() if not term.deferred]
        self._history = {p: torch.zeros_like(episodes.ids, dtype=torch.float32) for p in reward.plugins if p.dense}

    def pay(self, chunk: Chunk) -> Tensor:
        """(B,) what one more token in each episode earns at once."""
        values = self.states.advance(chunk)
        for plugin, history in self._history.items():
            history.scatter_(1, chunk.positions, values[plugin])
        paid = torch.zeros_like(chunk.ids, dtype=torch.float32)
        return sum((term.value(values) for term in self._immediate), paid)[:, 0]

    def settle(self, rows: Tensor, finished: Episodes) -> Scores:
        """The scores of the episodes that have just ended in `rows`."""
        plugins = self._reward.plugins
        values = {p: self._history[p].index_select(0, rows) if p.dense else p.values(finished) for p in plugins}
        return Scores.combine(self._reward.terms, values, finished)


def _after_prompts(plugin: DenseReward, episodes: Episodes) -> State:
    def advance(rows: Tensor, length: int, state: State) -> State:
        return plugin.checked_advance(Chunk.head(episodes[rows], length), state)[1]

    state = plugin.checked_start(episodes)
    return advance_ragged(state, episodes.prompt_lengths, advance) if state else state
