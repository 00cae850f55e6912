"""A reward for using given words, and the constraint that a text must."""

import re
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from textenv.episodes import Episodes
from textenv.errors import require
from textenv.plugins import Chunk, DenseReward
from textenv.states import State, widened
from textenv.tokenization.pieces import token_pieces
from textenv.tokenization.vocabulary import UNSPACED, Vocabulary

COLUMN = "keywords"
_LETTER = re.compile(rf"[^\W{UNSPACED}]")
_Words = tuple[tuple[str, ...], ...]


class _Spellings(NamedTuple):
    """The token sequences of each row's n keywords, F of each and L long, padded with 0 on the left of every dimension.

    Attributes:
        ids: (B, n, F, L) the tokens.
        progress: (B, n, F, L) the share of its sequence that each completes.
        shortest: (B, n) the fewest tokens that write each keyword after a word, or 0 if none do.
        tokens: (B, M) every id in `ids`, and the end tokens.
        total: (B,) the number of keywords.
    """

    ids: Tensor
    progress: Tensor
    shortest: Tensor
    tokens: Tensor
    total: Tensor


class _Matches(NamedTuple):
    """Where each row stands.

    Attributes:
        ends: (B, n, F, L) true where the text ends in a spelling up to that token.
        used: (B, n) true at the keywords that the text has, with something after them that is no letter.
        in_word: (B,) whether the text ends in a letter.
    """

    ends: Tensor
    used: Tensor
    in_word: Tensor

    @property
    def covered(self) -> Tensor:
        return self.used | self.ends[..., -1].any(-1)


class Keywords(DenseReward):
    """The share of the keywords that the completion has, as whole words, each as given or capitalised.

    A word of several tokens is paid a part at each. That is taken back if the word is left unfinished or runs on.

    Args:
        words: Each is a word, a phrase, or a list of its forms. The default is each example's `keywords` column.
        required: Forbid any token, the end included, after which the missing keywords could not be written.
    """

    unsafe_in_product = "it takes back what it paid for an unfinished word, so add it instead."

    def __init__(self, words: Sequence[str | Sequence[str]] | None = None, *, required: bool = False) -> None:
        self._words, self.forbids = None if words is None else _checked(words), required

    def check(self, starts: Episodes) -> None:
        require(
            self._words or COLUMN in starts.column_names,
            f"The keywords reward needs words: pass them, or give the examples a {COLUMN!r} column.",
        )

    def start(self, episodes: Episodes) -> State:
        self.check(episodes)
        wanted = [self._words or _checked(example.get(COLUMN)) for example in episodes.examples]
        places = {words: place for place, words in enumerate(dict.fromkeys(wanted))}
        tables = zip(*(_spellings(words, episodes.vocabulary) for words in places), strict=True)
        rows = torch.tensor([places[words] for words in wanted])
        spellings = _Spellings(*(_stacked(parts)[rows].to(episodes.device) for parts in tables))
        nothing = (
            torch.zeros_like(each, dtype=torch.bool) for each in (spellings.ids, spellings.shortest, spellings.total)
        )
        return *spellings, *nothing

    def advance(self, chunk: Chunk, state: State) -> tuple[Tensor, State]:
        episodes, spellings, matches = chunk.episodes, _Spellings(*state[:5]), _Matches(*state[5:])
        begins, ends = _letters(episodes.vocabulary, episodes.device)
        final = (chunk.positions == episodes.lengths[:, None] - 1) & episodes.ended[:, None]
        shares = [_share(spellings, matches, torch.zeros_like(matches.in_word))]
        for token, generated, last in zip(chunk.ids.T, chunk.generated.T, final.T, strict=True):
            matches = _after(spellings, matches, token.where(generated, -1), begins[token], ends[token])
            shares.append(_share(spellings, matches, last))
        return torch.stack(shares, dim=1).diff(dim=1), (*spellings, *matches)

    def next_values(self, episodes: Episodes, state: State) -> Tensor:
        """Only a row's own `tokens` are tried one by one. Any other token either runs on from a word, or does not."""
        begins, _ = _letters(vocabulary := episodes.vocabulary, episodes.device)
        spellings, before = _Spellings(*(t[:, None] for t in state[:5])), _Matches(*(t[:, None] for t in state[5:]))
        own, room = spellings.tokens[:, 0], episodes.room[:, None]
        tried = torch.constant_pad_nd(own, (2, 0), -1)
        letters = torch.constant_pad_nd(torch.constant_pad_nd(begins[own], (1, 0), True), (1, 0), False)
        after, ending = _after(spellings, before, tried, letters, letters), vocabulary.is_end(tried)
        values = _share(spellings, after, ending | (room == 1)) - _share(spellings, before, torch.zeros_like(ending))
        if self.forbids:
            values = values.masked_fill(_tokens_needed(spellings, after) > (room - 1) * ~ending, -torch.inf)
        return torch.where(begins, values[:, 1:2], values[:, :1]).scatter_(1, own, values[:, 2:])


def _after(spellings: _Spellings, before: _Matches, token: Tensor, begins: Tensor, ends: Tensor) -> _Matches:
    """The matches after one more token, which `begins` and `ends` with a letter or not (the shift-and algorithm)."""
    runs_on, real = before.in_word & begins, spellings.progress > 0
    opens = (real & ~_shifted(real)) & ~runs_on[..., None, None, None]
    matched = (_shifted(before.ends) | opens) & (spellings.ids == token[..., None, None, None])
    return _Matches(matched, torch.where(runs_on[..., None], before.used, before.covered), ends)


def _share(spellings: _Spellings, matches: _Matches, final: Tensor) -> Tensor:
    """The share of the keywords that the text has. Until it is `final`, the furthest unfinished one counts in part."""
    covered = matches.covered
    partial = ((spellings.progress * matches.ends).flatten(-2).amax(-1) * ~covered).amax(-1)
    return (covered.sum(-1) + partial * ~final) / spellings.total


def _tokens_needed(spellings: _Spellings, matches: _Matches) -> Tensor:
    """The tokens that it takes to finish the word that has begun, and then to write the other missing keywords."""
    missing, length = spellings.shortest * ~matches.covered, matches.ends.shape[-1]
    left = torch.arange(length - 1, -1, -1, device=missing.device)
    saved = ((missing[..., None, None] - left) * matches.ends).flatten(-3).amax(-1)
    return missing.sum(-1) - saved.clamp(min=0)


def _shifted(flags: Tensor) -> Tensor:
    return torch.constant_pad_nd(flags[..., :-1], (1, 0))


def _stacked(tensors: Sequence[Tensor]) -> Tensor:
    shape = [max(sizes) for sizes in zip(*(tensor.shape for tensor in tensors), strict=True)]
    return torch.stack([widened(tensor, shape) for tensor in tensors])


@lru_cache(maxsize=4096)
def _spellings(words: _Words, vocabulary: Vocabulary) -> _Spellings:
    """One row's, with no batch dimension."""
    special, ids, shortest = set(vocabulary.special_ids), [], []
    begins, _ = _letters(vocabulary, torch.device("cpu"))
    for forms in words:
        texts = [space + cased for form in forms for cased in (form, form[0].upper() + form[1:]) for space in (" ", "")]
        found = [
            row for row in dict.fromkeys(map(tuple, vocabulary.encode_all(texts))) if row and special.isdisjoint(row)
        ]
        if not found:
            warnings.warn(
                f"The vocabulary cannot write the keyword {forms[0]!r}, so no text will have it.", stacklevel=2
            )
        shortest.append(min((len(row) for row in found if not begins[row[0]]), default=0))
        ids.append(found or [()])
    tokens = {token for rows in ids for row in rows for token in row} | {vocabulary.eos_id, *vocabulary.other_end_ids}
    padded = _stacked([_stacked([torch.tensor(row or (0,)) for row in rows]) for rows in ids])
    progress = _stacked([_stacked([torch.arange(1, len(row) + 1) / len(row) for row in rows]) for rows in ids])
    return _Spellings(
        padded, widened(progress, padded.shape), *map(torch.tensor, (shortest, sorted(tokens), len(words)))
    )


@lru_cache(maxsize=8)
def _letters(vocabulary: Vocabulary, device: torch.device) -> tuple[Tensor, Tensor]:
    """(V,) whether each token begins with a letter or a digit, with no space before it; and whether it ends in one."""
    pieces = token_pieces(vocabulary)
    begins, ends = ([bool(_LETTER.match(piece[side])) for piece in pieces] for side in (slice(1), slice(-1, None)))
    return torch.tensor(begins, device=device), torch.tensor(ends, device=device)


def _checked(words: Any) -> _Words:
    """A string, as a table's cell is, holds keywords with commas between them."""
    listed = words.split(",") if isinstance(words, str) else () if words is None else words
    keywords = tuple((word,) if isinstance(word, str) else tuple(word) for word in listed)
    valid = keywords and all(forms and all(isinstance(f, str) and f.strip() for f in forms) for forms in keywords)
    require(valid, f"Keywords are a list of words, or of lists of a word's forms, not {words!r:.60}.")
    return tuple(tuple(form.strip() for form in forms) for forms in keywords)
