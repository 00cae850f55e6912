"""What a reward plug-in is, and how plug-ins compose."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from numbers import Real
from pathlib import Path
from traceback import extract_tb
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from torch import Tensor

from textenv.episodes import Episodes
from textenv.errors import InputError, RewardError, require
from textenv.plugins.functions import RewardFunction
from textenv.plugins.terms import Scores, Term
from textenv.states import State
from textenv.tokenization.vocabulary import Vocabulary

MAX_TERMS = 64
_PACKAGE = Path(__file__).parents[1]
PerEpisode = Tensor | np.ndarray | Sequence[float | None]


@dataclass(frozen=True)
class Chunk:
    """The next L tokens of each of B episodes: one token when stepping, all of them when scoring.

    Attributes:
        episodes: The episodes, at least up to the chunk's end. A token's reward must not depend on later tokens.
        ids: (B, L) the tokens. What a plug-in gives for prompts and padding is ignored.
        positions: (B, L) their columns in `episodes.ids`.
    """

    episodes: Episodes
    ids: Tensor
    positions: Tensor

    @classmethod
    def head(cls, episodes: Episodes, length: int) -> Self:
        """The first `length` tokens."""
        return cls(episodes, episodes.ids[:, :length], episodes.positions[:, :length])

    @classmethod
    def following(cls, episodes: Episodes, tokens: Tensor) -> Self:
        """(B, L) `tokens` that come after all that `episodes` hold."""
        return cls(episodes.extended(tokens), tokens, episodes.ahead(tokens.shape[1]))

    @property
    def generated(self) -> Tensor:
        """(B, L) true at the tokens that are neither prompt nor padding."""
        episodes = self.episodes
        return (self.positions >= episodes.prompt_lengths[:, None]) & (self.positions < episodes.lengths[:, None])


class Reward(ABC):
    """A plug-in, or a composition of them: `a + b`, `a - b`, `0.5 * a` and `a * b` are all rewards."""

    @abstractmethod
    def expanded(self) -> tuple[Term, ...]:
        """This reward as a sum of products."""

    @cached_property
    def terms(self) -> dict[str, Term]:
        """The terms by name. A name that comes up again is numbered: `length`, `length_2`."""
        named: dict[str, Term] = {}
        for term in self.expanded():
            names = (term.name if number == 1 else f"{term.name}_{number}" for number in count(1))
            named[next(name for name in names if name not in named)] = term
        return named

    @cached_property
    def plugins(self) -> list["Plugin"]:
        """Each plug-in once, however many terms it is in."""
        return list(dict.fromkeys(cast(Plugin, factor) for term in self.expanded() for factor in term.factors))

    @cached_property
    def constraints(self) -> list["DenseReward"]:
        """The plug-ins that may forbid tokens."""
        return [plugin for plugin in self.plugins if isinstance(plugin, DenseReward) and plugin.is_constraint]

    @cached_property
    def unwrapped_plugins(self) -> list["Plugin"]:
        """The same, with any wrapper such as `densify` taken off. These are the plug-ins that may learn."""
        return list(dict.fromkeys(part for plugin in self.plugins for part in plugin.parts))

    @property
    def total_log_prob_weight(self) -> float:
        """What an agent multiplies its own log-probability of each token by, and adds to the env's reward."""
        return sum(term.log_prob_weight for term in self.expanded())

    @torch.no_grad()
    def score(self, episodes: Episodes) -> Scores:
        """Score finished episodes in one call. It gives what stepping through them gives."""
        require(isinstance(episodes, Episodes), "`score` takes episodes: use Episodes.from_texts(vocabulary, texts).")
        return Scores.combine(self.terms, values_of(self.plugins, episodes), episodes)

    def __add__(self, other: "RewardLike") -> "Reward":
        return Composition(self.expanded() + as_reward(other).expanded())

    def __radd__(self, other: "RewardLike | int") -> "Reward":
        return self if other == 0 else as_reward(other) + self  # `sum` starts from 0.

    def __neg__(self) -> "Reward":
        return -1 * self

    def __sub__(self, other: "RewardLike") -> "Reward":
        return self + -as_reward(other)

    def __rsub__(self, other: "RewardLike") -> "Reward":
        return as_reward(other) + -self

    def __mul__(self, other: "RewardLike | float") -> "Reward":
        if isinstance(other, Real):
            require(math.isfinite(other), f"A reward's weight must be finite, not {other}.")
            return Composition(tuple(Term(float(other) * term.weight, term.factors) for term in self.expanded()))
        other = as_reward(other)
        for plugin in self.plugins + other.plugins:
            if plugin.unsafe_in_product:
                raise InputError(f"A product with {plugin.name} would pay for bad text: {plugin.unsafe_in_product}")
        pairs = ((a, b) for a in self.expanded() for b in other.expanded())
        return Composition(tuple(Term(a.weight * b.weight, a.factors + b.factors) for a, b in pairs))

    def __rmul__(self, other: "RewardLike | float") -> "Reward":
        return self * other if isinstance(other, Real) else as_reward(other) * self

    def __truediv__(self, divisor: float) -> "Reward":
        return self * (1 / divisor)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Envs share a reward. Gymnasium copies an env's keywords whenever its `spec` is read, models and all."""
        return self

    def __repr__(self) -> str:
        return " + ".join(
            name if term.weight == 1 else f"{term.weight:g} * {name}" for name, term in self.terms.items()
        )


RewardLike = Reward | Callable[..., PerEpisode]


class Composition(Reward):
    """What the operators return."""

    def __init__(self, terms: tuple[Term, ...]) -> None:
        require(len(terms) <= MAX_TERMS, f"A reward has at most {MAX_TERMS} terms when multiplied out.")
        self._terms = terms

    def expanded(self) -> tuple[Term, ...]:
        return self._terms


class Plugin(Reward):
    """What dense and terminal plug-ins share. A plug-in keeps no episode state, so envs can share one.

    Attributes:
        dense: Whether it pays each token as that is generated.
        credits_tokens: Whether it has a value for each token, even if only once the text has ended.
        name: Its key in `reward_terms` and in logs. The default is the class's name in lower case.
        discount: What our agents discount this plug-in's term by when they form returns.
        log_prob_weight: Agents add this times their own log-probability of each token to the plug-in's value.
        scores_prefixes: Whether its value for an unfinished text foretells that for the finished one.
        unsafe_in_product: If bad text earns below zero, what to do instead of multiplying by this plug-in.
    """

    dense: ClassVar[bool]
    credits_tokens: ClassVar[bool]
    name: str
    discount: float = 1.0
    log_prob_weight: float = 0.0
    scores_prefixes: bool = False
    unsafe_in_product: str | None = None

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

    def prepare(self, vocabulary: Vocabulary, device: torch.device) -> None:
        """Get ready for episodes in this vocabulary and on this device, or refuse them. It precedes every call."""

    def check(self, starts: Episodes) -> None:
        """Refuse, as an env is made, the episodes that it will start with: if they lack a column, say."""

    def update(self, episodes: Episodes) -> dict[str, float]:
        """Learn from the agent's latest episodes, and return any metrics to log. Agents call it after each update."""
        return {}

    @abstractmethod
    def values(self, episodes: Episodes) -> Tensor:
        """Checked values for whole episodes: (B, T) if it `credits_tokens`, or else (B, 1)."""

    def request(self, episodes: Episodes) -> Callable[[], Tensor]:
        """Start whatever can run in the background. Returns a function that gives `values`."""
        return partial(self.values, episodes)

    def sample_notes(self) -> Mapping[str, Sequence[Any]]:
        """Columns to log beside the texts of the latest batch."""
        return {}

    @property
    def parts(self) -> Sequence["Plugin"]:
        """The plug-ins that it wraps, or else itself."""
        return (self,)

    def expanded(self) -> tuple[Term, ...]:
        return (Term(1.0, (self,)),)

    @contextmanager
    def _running_on(self, episodes: Episodes) -> Iterator[None]:
        self.prepare(episodes.vocabulary, episodes.device)
        try:
            yield
        except Exception as error:
            cause = f"{type(error).__name__}: {error}{_where(error)}"
            raise RewardError(f"The reward {self.name!r} failed with {cause}") from error

    def check_finite(self, total: float | Tensor) -> None:
        """Refuse values whose sum is `total`, if any is NaN or infinite."""
        if not math.isfinite(total):
            raise RewardError(f"The reward {self.name!r} returned NaN or infinity.")


def checked_discount(discount: float) -> float:
    require(isinstance(discount, Real) and 0 <= discount <= 1, f"The discount is from 0 to 1, not {discount}.")
    return discount


def _where(error: Exception) -> str:
    """The line of the user's own code that it came through, if it did."""
    theirs = (f for f in extract_tb(error.__traceback__)[1:] if not Path(f.filename).is_relative_to(_PACKAGE))
    return next((f" ({frame.filename}, line {frame.lineno})" for frame in theirs), "")


def _shaped(output: Any, like: Tensor) -> Tensor:
    if output is None:
        raise ValueError("it returned None.")
    values = torch.as_tensor(output, dtype=torch.float32, device=like.device)
    if values.shape != like.shape:
        raise ValueError(f"it returned shape {tuple(values.shape)}, where {tuple(like.shape)} is needed.")
    return values


class TerminalReward(Plugin):
    """A value for each finished text. Implement `evaluate`."""

    dense = credits_tokens = False

    @abstractmethod
    def evaluate(self, episodes: Episodes) -> PerEpisode:
        """One number for each episode, or None for one that it cannot score."""

    def values(self, episodes: Episodes) -> Tensor:
        return self._checked(episodes, partial(self.evaluate, episodes))

    def _checked(self, episodes: Episodes, evaluate: Callable[[], PerEpisode]) -> Tensor:
        with self._running_on(episodes):
            output = evaluate()
            gaps = (
                [row for row, value in enumerate(output) if value is None] if isinstance(output, list | tuple) else []
            )
            values = _shaped(
                [0.0 if value is None else value for value in output] if gaps else output, episodes.lengths
            )
        self.check_finite(values.sum())
        if gaps:
            values[gaps] = math.nan
        return values[:, None]


class DenseReward(Plugin):
    """A value for each token. Implement `advance`, and `start` if it needs a state, which the env carries for it.

    Attributes:
        forbids: Whether `next_values` may give −∞. If not, only the controller and guidance call it.
    """

    dense = credits_tokens = True
    forbids = True

    def start(self, episodes: Episodes) -> State:
        """The state before any token, prompts included: tensors with a row for each episode."""
        return ()

    @abstractmethod
    def advance(self, chunk: Chunk, state: State) -> tuple[Tensor, State]:
        """The (B, L) values of the chunk's tokens, and the state after them. Leave `state` itself unchanged."""

    def next_values(self, episodes: Episodes, state: State) -> Tensor | None:
        """(B, V) what `advance` would give each token if it came next, or None. −∞ forbids the token.

        `state` is the one after all that `episodes` hold. `advance` itself gives finite values, even to such a token.
        """
        return None

    @property
    def has_next_values(self) -> bool:
        return type(self).next_values is not DenseReward.next_values

    @property
    def is_constraint(self) -> bool:
        return self.forbids and self.has_next_values

    def checked_next_values(self, episodes: Episodes, state: State) -> Tensor | None:
        if not self.has_next_values:
            return None
        like = episodes.lengths[:, None].expand(-1, len(episodes.vocabulary))
        with self._running_on(episodes):
            return None if (values := self.next_values(episodes, state)) is None else _shaped(values, like)

    def checked_start(self, episodes: Episodes) -> State:
        with self._running_on(episodes):
            return self.start(episodes)

    def checked_advance(self, chunk: Chunk, state: State) -> tuple[Tensor, State]:
        values, state = self.shaped_advance(chunk, state)
        self.check_finite(values.sum())
        return values, state

    def shaped_advance(self, chunk: Chunk, state: State) -> tuple[Tensor, State]:
        """With 0 at prompts and padding. It leaves `check_finite`, a host synchronisation, to the caller."""
        episodes = chunk.episodes
        with self._running_on(episodes):
            if not isinstance(result := self.advance(chunk, state), tuple):
                raise ValueError("`advance` returns two things: the values, and the state.")
            return torch.where(chunk.generated, _shaped(result[0], chunk.ids), 0.0), result[1]

    def values(self, episodes: Episodes) -> Tensor:
        def compute(rows: Tensor, bucket: Episodes) -> Tensor:
            whole = episodes[rows]
            return self.checked_advance(Chunk.head(whole, bucket.seq_len), self.checked_start(whole))[0]

        return episodes.per_token(compute)


class FunctionPlugin(Plugin):
    """A plug-in that calls a plain or async function in TRL's convention, and passes on what that logs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self._function = function, RewardFunction(function)
        self.name = self._function.name

    def update(self, episodes: Episodes) -> dict[str, float]:
        return self._function.take_metrics()

    def sample_notes(self) -> Mapping[str, Sequence[Any]]:
        return self._function.extra_columns


class FunctionReward(FunctionPlugin, TerminalReward):
    """A function that returns a number for each text."""

    def evaluate(self, episodes: Episodes) -> PerEpisode:
        return self._function.start(episodes)()

    def request(self, episodes: Episodes) -> Callable[[], Tensor]:
        with self._running_on(episodes):
            return partial(self._checked, episodes, self._function.start(episodes))


def values_of(plugins: Sequence[Plugin], episodes: Episodes) -> dict[Plugin, Tensor]:
    """Each plug-in's `values`. Async functions run at the same time."""
    pending = {plugin: plugin.request(episodes) for plugin in plugins}
    return {plugin: result() for plugin, result in pending.items()}


def as_reward(reward: object) -> Reward:
    """A reward as it is, a plain function as a terminal plug-in, or a list of either as their sum."""
    if isinstance(reward, Reward):
        return reward
    if isinstance(reward, list | tuple) and reward:
        return Composition(tuple(term for each in reward for term in as_reward(each).expanded()))
    if isinstance(reward, type):
        raise InputError(f"{reward.__name__} is a class. Pass an instance: {reward.__name__}(...).")
    if not callable(reward):
        raise InputError(f"{reward!r} is not a reward. Use a plug-in, or a function of `completions`.")
    return FunctionReward(reward)
