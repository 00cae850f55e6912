"""A hard constraint on numbers and names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from textenv.data.facts import BEFORE_SENTENCE, LETTERS, NUMBER
from textenv.episodes import Episodes
from textenv.plugins import Chunk, DenseReward
from textenv.states import State
from textenv.tokenization.pieces import token_pieces
from textenv.tokenization.vocabulary import Vocabulary

_LAST = re.compile(rf"(?:(?<!\d){NUMBER.pattern}[.,]?|(?<![^\W\d_]){LETTERS.pattern})\Z")
_SOURCES_REMEMBERED = 4096


class Facts(DenseReward):
    """Forbids any number or name that the source lacks. Where an agent writes one all the same, it costs 1.

    A number is written in digits. A name is a capitalised word that does not begin a sentence or a quotation.

    Args:
        names: False leaves names free, as a language that capitalises every noun needs.
    """

    unsafe_in_product = "it is a penalty, so add it instead."

    def __init__(self, names: bool = True) -> None:
        self.names, self._rules = names, dict[Vocabulary, _Rules]()

    def prepare(self, vocabulary: Vocabulary, device: torch.device) -> None:
        if vocabulary not in self._rules:
            self._rules[vocabulary] = _Rules(vocabulary, self.names)

    def advance(self, chunk: Chunk, state: State) -> tuple[Tensor, State]:
        episodes, values = chunk.episodes, torch.zeros(chunk.ids.shape)
        rules, tokens = self._rules[episodes.vocabulary], chunk.ids.tolist()
        rows = zip(episodes.source_ids.tolist(), episodes.ids.tolist(), chunk.positions.tolist(), strict=True)
        for row, (source, ids, positions) in enumerate(rows):
            for column, position in enumerate(positions):
                forbidden, exceptions = rules.after(source, ids[:position])
                if (token := tokens[row][column]) not in exceptions and forbidden[token]:
                    values[row, column] = -1.0
        return values, state

    def next_values(self, episodes: Episodes, state: State) -> Tensor:
        rules, values = self._rules[episodes.vocabulary], torch.zeros(len(episodes), len(episodes.vocabulary))
        rows = zip(values, episodes.source_ids.tolist(), episodes.ids.tolist(), episodes.lengths.tolist(), strict=True)
        for row, source, ids, length in rows:
            forbidden, exceptions = rules.after(source, ids[:length])
            row.masked_fill_(forbidden, -torch.inf)[list(exceptions)] = 0.0
        return values.to(episodes.device)


class _Spellings(NamedTuple):
    """How a source's numbers and names are written.

    Attributes:
        whole: Their texts.
        following: The tokens that may follow each beginning of one. Those that begin one are under "".
    """

    whole: set[str]
    following: dict[str, set[int]]


class _Rules:
    """Which tokens of a vocabulary may come next."""

    def __init__(self, vocabulary: Vocabulary, names: bool) -> None:
        self._vocabulary, self._names, self._pieces = vocabulary, names, token_pieces(vocabulary)
        kinds = [
            (any(map(str.isdecimal, p)), p.lstrip()[:1].isupper(), p[:1].isspace(), p[:1].isalpha(), p[:1].isdecimal())
            for p in self._pieces
        ]
        self._digits, self._capital, self._spaced, self._joins_word, self._joins_number = torch.tensor(kinds).T
        self._everything = torch.ones(len(kinds), dtype=torch.bool)
        self._spellings = lru_cache(_SOURCES_REMEMBERED)(self._spell)
        self._forbidden = lru_cache(None)(self._mask)

    def after(self, source: Sequence[int], ids: Sequence[int]) -> tuple[Tensor, set[int]]:
        """A (V,) mask of the tokens that may not follow `ids`, and the exceptions to it that `source` allows."""
        text, (whole, following) = self._text(ids), self._spellings(tuple(source))
        last = _last(text)
        guarded = self._is_fact(last) and (last[0].isdecimal() or not BEFORE_SENTENCE.search(text[: -len(last)]))
        going_on = following.get(last, set()) if guarded else set()
        if going_on and last.rstrip(".,") not in whole:
            return self._everything, going_on
        begins_sentence = (bool(BEFORE_SENTENCE.search(text + space)) for space in ("", " "))
        beginnings = {token for token in following[""] if not (guarded and _extends(last, self._pieces[token]))}
        return self._forbidden(*begins_sentence, last[:1].isalpha(), guarded), going_on | beginnings

    def _mask(self, free_joined: bool, free_spaced: bool, in_word: bool, guarded: bool) -> Tensor:
        """The first two say whether a token begins a sentence, if it has no space before it and if it has."""
        free = torch.where(self._spaced, free_spaced, free_joined) | (self._joins_word & in_word)
        forbidden = self._digits | (self._capital & ~free & self._names)
        return forbidden | ((self._joins_word if in_word else self._joins_number) & guarded)

    def _spell(self, source: tuple[int, ...]) -> _Spellings:
        """Each fact may be written with the source's own tokens, or as the tokenizer writes it alone."""
        text, following = self._text(source), defaultdict[str, set[int]](set, {"": set()})
        facts = {"I", *NUMBER.findall(text), *filter(self._is_fact, LETTERS.findall(text))}
        for ids in (source, *self._vocabulary.encode_all([space + fact for fact in facts for space in ("", " ")])):
            for count, token in enumerate(ids):
                last, piece = _last(self._text(ids[:count])), self._pieces[token]
                if _extends(last, piece) and any(fact.startswith(last + piece[0]) for fact in facts):
                    following[last].add(token)
                elif self._digits[token] or self._capital[token]:
                    following[""].add(token)
        return _Spellings(facts, following)

    def _is_fact(self, word: str) -> bool:
        return word[:1].isdecimal() or (self._names and word[:1].isupper())

    def _text(self, ids: Sequence[int]) -> str:
        return "".join([self._pieces[token] for token in ids])


def _last(text: str) -> str:
    """The number or the word that `text` ends in. A number keeps a final point or comma, as more digits may follow."""
    return found[0] if (found := _LAST.search(text.rpartition(" ")[2])) else ""


def _extends(last: str, piece: str) -> bool:
    return bool(last and piece) and _last(last + piece[0]) == last + piece[0]
