"""Following a reward one token at a time: what each token earns, and which tokens may come next."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from textenv.episodes import Episodes
from textenv.errors import RewardError
from textenv.plugins.base import Chunk, DenseReward, Reward, values_of
from textenv.plugins.terms import Scores, Values
from textenv.states import State, advance_ragged, put_rows, take_rows


@dataclass(frozen=True)
class DenseStates:
    """Some dense plug-ins, each with its state after all that `episodes` hold. Only `read` synchronises the host."""

    episodes: Episodes
    states: dict[DenseReward, State]

    @classmethod
    def read(cls, plugins: Sequence[DenseReward], episodes: Episodes) -> Self:
        return cls(episodes, {plugin: _state_after(plugin, episodes) for plugin in plugins})

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(self.episodes[rows], {plugin: take_rows(s, rows) for plugin, s in self.states.items()})

    def only(self, plugins: Collection[DenseReward]) -> Self:
        return type(self)(self.episodes, {plugin: self.states[plugin] for plugin in plugins})

    def after(self, chunk: Chunk) -> tuple[dict[DenseReward, Tensor], Self]:
        """Each plug-in's (B, L) values for `chunk`, which may yet be NaN, and the states after it."""
        values, states = {}, {}
        for plugin, state in self.states.items():
            values[plugin], states[plugin] = plugin.shaped_advance(chunk, state)
        return values, type(self)(chunk.episodes, states)

    def extended(self, tokens: Tensor) -> Self:
        """After (B, L) more tokens."""
        return self.after(Chunk.following(self.episodes, tokens))[1]

    def restarted(self, rows: Tensor, episodes: Episodes) -> Self:
        """For `episodes`, which are the same as before but in `rows`."""
        fresh = self.read(list(self.states), episodes[rows]).states
        return type(self)(episodes, {plugin: put_rows(s, rows, fresh[plugin]) for plugin, s in self.states.items()})

    def next_values(self) -> dict[DenseReward, Tensor]:
        """The (B, V) values of every next token, from each plug-in that gives them."""
        values = {plugin: plugin.checked_next_values(self.episodes, state) for plugin, state in self.states.items()}
        return {plugin: each for plugin, each in values.items() if each is not None}

    def allowed(self, special: Tensor) -> Tensor:
        """(B, V) true at the tokens that may come next. Only the (V,) `special` ids are ruled out in an ended row."""
        allowed = (~special).expand(len(self.episodes), -1)
        for plugin, state in self.states.items():
            if plugin.is_constraint and (values := plugin.checked_next_values(self.episodes, state)) is not None:
                allowed = allowed & (values > -torch.inf)
        return torch.where(self.episodes.ended[:, None], ~special, allowed)

    def check(self, stuck: Tensor, episodes: Episodes) -> None:
        """Refuse `episodes` if any is `stuck`, (B,): it had no token that was allowed."""
        if stuck.any():
            names = " and ".join(repr(plugin.name) for plugin in self.states if plugin.is_constraint)
            raise RewardError(
                f"Every token is forbidden by {names} after {episodes[stuck].texts[0][-200:]!r}. "
                "Loosen the constraint, or let it allow the end token there."
            )


class StepRewards:
    """Pays a batch of running episodes. It carries the dense plug-ins' states, and what they have given so far."""

    def __init__(self, reward: Reward, episodes: Episodes) -> None:
        dense = [plugin for plugin in reward.plugins if isinstance(plugin, DenseReward)]
        self._reward, self.dense = reward, bool(dense)
        self._immediate = [term for term in reward.terms.values() if not term.deferred]
        self.states = DenseStates.read(dense, episodes)
        self._history: Values = {plugin: torch.zeros_like(episodes.ids, dtype=torch.float32) for plugin in dense}

    @torch.no_grad()
    def restart(self, rows: Tensor, episodes: Episodes) -> None:
        """Begin anew in `rows` of `episodes`."""
        self.states = self.states.restarted(rows, episodes)

    def pay(self, chunk: Chunk) -> Tensor:
        """(B,) what one more token in each episode earns at once."""
        values, self.states = self.states.after(chunk)
        for plugin, each in values.items():
            plugin.check_finite(each.sum())
            self._history[plugin].scatter_(1, chunk.positions, each)
        paid = torch.zeros_like(chunk.ids, dtype=torch.float32)
        return sum((term.value(values) for term in self._immediate), paid)[:, 0]

    def settle(self, rows: Tensor, finished: Episodes) -> Scores:
        """The scores of the episodes that have just ended in `rows`."""
        values = {plugin: history.index_select(0, rows) for plugin, history in self._history.items()}
        values |= values_of([plugin for plugin in self._reward.plugins if not plugin.dense], finished)
        return Scores.combine(self._reward.terms, values, finished)


def allowed_along(constraints: Sequence[DenseReward], starts: Episodes, episodes: Episodes, special: Tensor) -> Tensor:
    """(B, W, V): the tokens that were allowed at each of the W steps from `starts` to the longest of `episodes`."""
    states, masks = DenseStates.read(constraints, starts), []
    for _ in range(int((episodes.lengths - starts.lengths).max())):
        masks.append(states.allowed(special))
        states = states.extended(episodes.ids.gather(1, states.episodes.ahead(1)))
    return torch.stack(masks, dim=1)


def _state_after(plugin: DenseReward, episodes: Episodes) -> State:
    def advance(rows: Tensor, length: int, state: State) -> State:
        return plugin.checked_advance(Chunk.head(episodes[rows], length), state)[1]

    state = plugin.checked_start(episodes)
    return advance_ragged(state, episodes.lengths, advance) if state else state
