"""Calling a reward function as TRL does."""

import asyncio
import inspect
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from statistics import fmean
from typing import Any

from textenv.episodes import Episodes
from textenv.errors import require

KEYWORDS = ("completions", "prompts", "texts", "completion_ids", "sources", "targets")
"""What a function can be given about the texts. It can also have the examples' columns, and TRL's logging keywords."""
_NOT_COLUMNS = ("prompt", "completion", "completions", "prompts", "completion_ids")


@dataclass(frozen=True)
class TrainerState:
    """How far training is, under the names that `transformers.TrainerState` has. Outside `Reinforce` all are 0."""

    global_step: int = 0
    max_steps: int = 0
    num_input_tokens_seen: int = 0
    epoch: float = 0.0


_STATE = ContextVar("trainer_state", default=TrainerState())  # noqa: B039 (it is frozen)


@contextmanager
def trainer_state(state: TrainerState) -> Iterator[None]:
    """Reward functions that are called in here get `state`."""
    token = _STATE.set(state)
    try:
        yield
    finally:
        _STATE.reset(token)


class RewardFunction:
    """Gives `function` the keywords that it takes, and keeps what it logs.

    Attributes:
        extra_columns: What it passed to `log_extra` in its latest call.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, inner = function, function.func if isinstance(function, partial) else function
        name = getattr(function, "__name__", None) or getattr(inner, "__name__", type(inner).__name__)
        self.name = name.replace("<lambda>", "function")
        parameters = inspect.signature(function).parameters.values()
        self._takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
        named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        self._names, self._required = {each.name for each in named}, {p.name for p in named if p.default is p.empty}
        require(
            self._takes_all or not self._names.isdisjoint(KEYWORDS),
            f"The reward {self.name!r} is called with keywords, and takes none of {', '.join(KEYWORDS)}.",
        )
        self._logged: dict[str, list[float]] = defaultdict(list)
        self.extra_columns: dict[str, Sequence[Any]] = {}

    def start(self, episodes: Episodes) -> Callable[[], Any]:
        """Call it, and return a function that gives the result. An async one runs in the background until then."""
        offered = self._offered(episodes)
        if missing := ", ".join(sorted(self._required - offered.keys())):
            raise ValueError(
                f"it takes {missing}, which is no column of the examples. It can have {', '.join(offered)}."
            )
        result = self._function(
            **{name: get() for name, get in offered.items() if self._takes_all or name in self._names}
        )
        return (
            asyncio.run_coroutine_threadsafe(result, _event_loop(os.getpid())).result
            if inspect.iscoroutine(result)
            else lambda: result
        )

    def take_metrics(self) -> dict[str, float]:
        """The mean of each `log_metric` since the last call of this."""
        logged, self._logged = self._logged, defaultdict(list)
        return {name: fmean(values) for name, values in logged.items()}

    def _offered(self, episodes: Episodes) -> dict[str, Callable[[], Any]]:
        """How to get each keyword. Decoding costs time, so only those that the function takes are worked out."""
        offered: dict[str, Callable[[], Any]] = {
            "completions": partial(_completions, episodes),
            **{name: partial(getattr, episodes, name) for name in ("prompts", "texts", "completion_ids")},
            "trainer_state": _STATE.get,
            "log_metric": lambda: self._log_metric,
            "log_extra": lambda: self.extra_columns.__setitem__,
        }
        if episodes.sources is not None:
            offered["sources"] = lambda: episodes.source_texts
        if episodes.targets is not None:
            offered["targets"] = episodes.targets.tolist
        return offered | {
            name: partial(episodes.column, name) for name in episodes.column_names if name not in _NOT_COLUMNS
        }

    def _log_metric(self, name: str, value: float) -> None:
        self._logged[name] = [*self._logged[name][-999:], float(value)]


def _completions(episodes: Episodes) -> list[Any]:
    """Message lists where the prompts are, and otherwise strings."""
    chats = (isinstance(example.get("prompt"), list) for example in episodes.examples)
    pairs = zip(chats, episodes.completions, strict=True)
    return [[{"role": "assistant", "content": text}] if chat else text for chat, text in pairs]


@cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, in a thread of its own: clients stay bound to a loop, and a notebook's is busy."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
