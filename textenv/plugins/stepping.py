"""Paying a reward one step at a time."""

import torch
from torch import Tensor

from textenv.episodes import Episodes
from textenv.plugins.base import Chunk, DenseReward, Plugin, Reward, values_of
from textenv.plugins.terms import Scores, Values
from textenv.states import State, advance_ragged, put_rows


class StepRewards:
    """Pays a batch of running episodes. It carries the dense plug-ins' states, and what they have given so far."""

    def __init__(self, reward: Reward, episodes: Episodes) -> None:
        dense = [plugin for plugin in reward.plugins if isinstance(plugin, DenseReward)]
        self._reward, self.dense = reward, bool(dense)
        self._immediate = [term for term in reward.terms.values() if not term.deferred]
        self._states = {plugin: after_prompts(plugin, episodes) for plugin in dense}
        self._history: Values = {plugin: torch.zeros_like(episodes.ids, dtype=torch.float32) for plugin in dense}

    def restart(self, rows: Tensor, episodes: Episodes) -> None:
        """Begin `episodes` in `rows`."""
        for plugin, state in self._states.items():
            self._states[plugin] = put_rows(state, rows, after_prompts(plugin, episodes))

    def pay(self, chunk: Chunk) -> Tensor:
        """(B,) what one more token in each episode earns at once."""
        values: dict[Plugin, Tensor] = {}
        for plugin, state in self._states.items():
            values[plugin], self._states[plugin] = plugin.checked_advance(chunk, state)
            self._history[plugin].scatter_(1, chunk.positions, values[plugin])
        paid = torch.zeros_like(chunk.ids, dtype=torch.float32)
        return sum((term.value(values) for term in self._immediate), paid)[:, 0]

    def settle(self, rows: Tensor, finished: Episodes) -> Scores:
        """The scores of the episodes that have just ended in `rows`."""
        values = {plugin: history.index_select(0, rows) for plugin, history in self._history.items()}
        values |= values_of([plugin for plugin in self._reward.plugins if not plugin.dense], finished)
        return Scores.combine(self._reward.terms, values, finished)


def after_prompts(plugin: DenseReward, episodes: Episodes) -> State:
    """The plug-in's state once it has read each episode's prompt."""

    def advance(rows: Tensor, length: int, state: State) -> State:
        return plugin.checked_advance(Chunk.head(episodes[rows], length), state)[1]

    state = plugin.checked_start(episodes)
    return advance_ragged(state, episodes.prompt_lengths, advance) if state else state
