"""A penalty on each word that is too hard for the reader."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from textenv.data.levels import parse_level
from textenv.data.word_list import CEFR_J, WORD, WordList, Words, load_words
from textenv.episodes import Episodes
from textenv.plugins import Chunk, DenseReward
from textenv.plugins.base import checked_discount
from textenv.states import State
from textenv.tokenization.pieces import token_pieces
from textenv.tokenization.vocabulary import Vocabulary

_CLITICS = ("s", "t", "d", "m", "re", "ve", "ll")
"""What follows an apostrophe. A curly one is several tokens of bytes, so it is these that are recognised."""
_Word = tuple[int, ...]


class WordLevel(DenseReward):
    """−1 for each word above the target level. A capitalised word is taken for a name, and is free.

    A word of several tokens is charged at the first one after which it cannot become an easy word.

    Args:
        words: `"cefr-j"`, a table with the columns `word` and `level`, or a dict. Any word not in it is too hard.
        target: One level for every text, in place of the episodes' own targets.
        discount: 0 credits each penalty to its own token alone.
    """

    name = "word_level"
    forbids = False
    unsafe_in_product = "it is a penalty, so add it instead."

    def __init__(self, words: Words = CEFR_J, target: float | str | None = None, discount: float = 0.0) -> None:
        self.words, self.discount = load_words(words), checked_discount(discount)
        self.target = None if target is None else parse_level(target, "The target")
        self._spellings: dict[Vocabulary, _Spellings] = {}

    def prepare(self, vocabulary: Vocabulary, device: torch.device) -> None:
        if vocabulary not in self._spellings:
            self._spellings[vocabulary] = _Spellings(self.words, vocabulary)

    def advance(self, chunk: Chunk, state: State) -> tuple[Tensor, State]:
        episodes = chunk.episodes
        spellings = self._spellings[episodes.vocabulary]
        rows = zip(episodes.ids.tolist(), chunk.positions.tolist(), chunk.ids.tolist(), strict=True)
        values = [
            [spellings.value(spellings.last_word(ids[:at]), token, target) for at, token in zip(*new, strict=True)]
            for (ids, *new), target in zip(rows, self._targets(episodes), strict=True)
        ]
        return torch.tensor(values), state

    def next_values(self, episodes: Episodes, state: State) -> Tensor:
        spellings = self._spellings[episodes.vocabulary]
        rows = zip(episodes.ids.tolist(), episodes.lengths.tolist(), self._targets(episodes), strict=True)
        values = [spellings.values(spellings.last_word(ids[:length]), target) for ids, length, target in rows]
        return torch.stack(values).to(episodes.device)

    def _targets(self, episodes: Episodes) -> list[float]:
        return episodes.target_values.tolist() if self.target is None else [self.target] * len(episodes)


class _Spellings:
    """A word list as a trie of tokens, in which each node has the level of the easiest word that begins so."""

    def __init__(self, words: WordList, vocabulary: Vocabulary) -> None:
        self._words, self._pieces = words, token_pieces(vocabulary)
        self._joins = [piece[:1].isalnum() for piece in self._pieces]
        self._first = [self._level([token]) for token in range(len(vocabulary))]
        self._next: dict[_Word, dict[int, float]] = defaultdict(dict)
        spelled = {space + word: level for word, level in words.levels.items() for space in ("", " ")}
        spelled |= dict.fromkeys(_CLITICS, -math.inf)
        for ids, level in zip(vocabulary.encode_all(list(spelled)), spelled.values(), strict=True):
            self._first[ids[0]] = min(self._first[ids[0]], level)
            for count in range(1, len(ids)):
                following = self._next[tuple(ids[:count])]
                following[ids[count]] = min(following.get(ids[count], math.inf), level)
        self._all_first, self._all_joins = torch.tensor(self._first, dtype=torch.double), torch.tensor(self._joins)

    def last_word(self, ids: Sequence[int]) -> _Word:
        """The tokens of the word that `ids` end in, if they end in one."""
        start = len(ids)
        while start and self._pieces[ids[start - 1]][-1:].isalnum() and (start == len(ids) or self._joins[ids[start]]):
            start -= 1
        return tuple(ids[start:])

    def value(self, word: _Word, token: int, target: float) -> float:
        """What `token` adds to the penalty. If it ends `word`, that is settled at its true level."""
        charged = float(self._lowest(word) > target)
        if word and self._joins[token]:
            return charged - (self._lowest((*word, token)) > target)
        return charged - (self._level(word) > target) - (self._first[token] > target)

    def values(self, word: _Word, target: float) -> Tensor:
        """(V,) the `value` of every token."""
        charged = float(self._lowest(word) > target)
        values = charged - (self._level(word) > target) - (self._all_first > target).float()
        if word:
            values.masked_fill_(self._all_joins, charged - (self._lowest((*word, -1)) > target))
            following = [token for token in self._next.get(word, ()) if self._joins[token]]
            values[following] = torch.tensor([self.value(word, token, target) for token in following])
        return values

    def _level(self, word: Sequence[int]) -> float:
        text = "".join(self._pieces[token] for token in word)
        return max(map(self._words.level, WORD.findall(text * (text not in _CLITICS))), default=-math.inf)

    def _lowest(self, word: _Word) -> float:
        """The level of the easiest word that begins with these tokens."""
        if not word or not self._pieces[word[0]].lstrip()[:1].islower():
            return -math.inf
        if len(word) == 1:
            return self._first[word[0]]
        return self._next.get(word[:-1], {}).get(word[-1], self._words.unlisted)
