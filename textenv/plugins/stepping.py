"""Paying a reward one step at a time."""

import torch
from torch import Tensor

from textenv.episodes import Episodes
from textenv.plugins.base import Chunk, DenseReward, Plugin, Reward
from textenv.plugins.terms import Scores
from textenv.states import State, advance_ragged, put_rows


class Ledger:
    """Carries the dense plug-ins' states, and what they have given so far, for a batch of running episodes."""

    def __init__(self, reward: Reward, episodes: Episodes) -> None:
        self._reward = reward
        self._dense = [plugin for plugin in reward.plugins if isinstance(plugin, DenseReward)]
        self._immediate = [term for term in reward.terms.values() if not term.deferred]
        self._history: dict[Plugin, Tensor] = {
            p: torch.zeros_like(episodes.ids, dtype=torch.float32) for p in self._dense
        }
        self._states = {plugin: state_after_prompts(plugin, episodes) for plugin in self._dense}

    def restart(self, rows: Tensor, episodes: Episodes) -> None:
        """Begin `episodes` in `rows`."""
        for plugin in self._dense:
            self._states[plugin] = put_rows(self._states[plugin], rows, state_after_prompts(plugin, episodes))

    def pay(self, chunk: Chunk) -> Tensor:
        """(B,) what one more token in each episode earns at once."""
        values: dict[Plugin, Tensor] = {}
        for plugin in self._dense:
            values[plugin], self._states[plugin] = plugin.checked_advance(chunk, self._states[plugin])
            self._history[plugin].scatter_(1, chunk.positions, values[plugin])
        paid = torch.zeros_like(chunk.ids, dtype=torch.float32)
        return sum((term.value(values) for term in self._immediate), paid)[:, 0]

    def settle(self, rows: Tensor, finished: Episodes) -> Scores:
        """The scores of the episodes that have just ended in `rows`."""
        plugins = self._reward.plugins
        values = {p: self._history[p].index_select(0, rows) if p.dense else p.values(finished) for p in plugins}
        return Scores.combine(self._reward.terms, values, finished)


def state_after_prompts(plugin: DenseReward, episodes: Episodes) -> State:
    def advance(rows: Tensor, length: int, state: State) -> State:
        return plugin.checked_advance(Chunk.head(episodes[rows], length), state)[1]

    state = plugin.checked_start(episodes)
    return advance_ragged(state, episodes.prompt_lengths, advance) if state else state
