"""A plain function that rewards each token, or spans of characters, of a finished text."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.plugins.base import FunctionPlugin, FunctionReward, Reward, checked_discount
from textenv.tokenization.vocabulary import Vocabulary


def per_token(function: Callable[..., Any] | Reward, *, discount: float = 1.0) -> Reward:
    """A reward that is paid when a text ends, and credited to the tokens that earned it.

    Args:
        function: It gets the keywords that any reward function gets. For each completion it returns a number for each
            of its `completion_ids`; or `(start, end, number)` spans of its characters, each shared evenly by the
            tokens that it overlaps; or None.
        discount: With 1, a token's return counts all later rewards. With 0 it counts only its own, which is far less
            noisy, and right where a token does little to change what the later ones earn.
    """
    unwrapped = function.function if isinstance(function, FunctionReward) else function
    if isinstance(unwrapped, Reward | type) or not callable(unwrapped):
        raise InputError(f"per_token takes a function, not {function!r:.60}. For a terminal plug-in, use densify.")
    return _PerToken(unwrapped, discount)


class _PerToken(FunctionPlugin):
    dense, credits_tokens = False, True

    def __init__(self, function: Callable[..., Any], discount: float) -> None:
        super().__init__(function)
        self.discount = checked_discount(discount)

    def values(self, episodes: Episodes) -> Tensor:
        return self.request(episodes)()

    def request(self, episodes: Episodes) -> Callable[[], Tensor]:
        with self._running_on(episodes):
            return partial(self._laid_out, episodes, self._function.start(episodes))

    def _laid_out(self, episodes: Episodes, result: Callable[[], Any]) -> Tensor:
        """(B, T) each number in its token's column, and NaN throughout a row that was None."""
        values = np.zeros(episodes.ids.shape, np.float32)
        with self._running_on(episodes):
            outputs = result()
            if not hasattr(outputs, "__len__") or len(outputs) != len(episodes):
                raise ValueError(f"it returned {outputs!r:.60}, not a list for each of {len(episodes)} completions.")
            rows = zip(values, outputs, episodes.prompt_lengths.tolist(), episodes.completion_ids, strict=True)
            for row, output, first, ids in rows:
                if output is not None:
                    row[first : first + len(ids)] = _token_values(output, ids, episodes.vocabulary)
        self.check_finite(values.sum())
        values[[output is None for output in outputs]] = math.nan
        return torch.from_numpy(values).to(episodes.device)


def _token_values(output: Any, ids: list[int], vocabulary: Vocabulary) -> np.ndarray:
    """A number for each of a completion's `ids`, from what the function returned for it."""
    numbers = np.asarray(output.numpy(force=True) if isinstance(output, Tensor) else output, dtype=np.float64)
    if numbers.shape == (len(ids),):
        return numbers
    if not numbers.size:
        return np.zeros(len(ids))
    if numbers.shape[1:] == (3,):
        return _shared_out(numbers, ids, vocabulary)
    raise ValueError(
        f"it returned {output!r:.60} for a completion of {len(ids)} tokens, counting any end token. "
        "Return a number for each of `completion_ids`, or (start, end, number) spans of characters."
    )


def _shared_out(spans: np.ndarray, ids: list[int], vocabulary: Vocabulary) -> np.ndarray:
    """An empty span goes to the token that writes the next character or, after the text, to the last token."""
    text, values = vocabulary.decode(ids), np.zeros(len(ids))
    starts, ends = _offsets(ids, text, vocabulary)
    for start, end, number in spans.tolist():
        if not 0 <= start <= end <= len(text):
            raise ValueError(f"its span ({start:g}, {end:g}) is not within the completion's {len(text)} characters.")
        tokens = np.flatnonzero((starts < max(end, start + 1)) & (ends > start))
        values[tokens if len(tokens) else -1] += number / max(1, len(tokens))
    return values


def _offsets(ids: Sequence[int], text: str, vocabulary: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
    """Where each token starts and ends in `text`. Tokens that hold the bytes of one character all cover it."""
    prefixes = [vocabulary.decode(ids[:count]) for count in range(len(ids) + 1)]
    matched = [next(n for n in range(len(each), -1, -1) if text.startswith(each[:n])) for each in prefixes]
    whole = np.maximum.accumulate(matched)
    ends = whole + np.less(matched, list(map(len, prefixes)))
    return whole[:-1], ends[1:].clip(max=len(text))
