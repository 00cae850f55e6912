"""A penalty for copying the source."""

import torch
from torch import Tensor

from textenv.episodes import Episodes
from textenv.plugins import Chunk, DenseReward
from textenv.states import State
from textenv.tokenization.pieces import token_pieces
from textenv.tokenization.vocabulary import Vocabulary


class Copying(DenseReward):
    """−1 for each word that follows the same token as it does in the source. Names and numbers are free.

    Greedy decoding copies far more than the rewrites that a policy learned from, since people agree on what to keep and
    differ on what to write instead. As guidance, this makes up for that.
    """

    forbids = False
    unsafe_in_product = "it is a penalty, so add it instead."

    def __init__(self) -> None:
        self._begins_word: dict[Vocabulary, Tensor] = {}

    def prepare(self, vocabulary: Vocabulary, device: torch.device) -> None:
        if vocabulary not in self._begins_word:
            begins = [piece[:1] == " " and piece[1:2].islower() for piece in token_pieces(vocabulary)]
            self._begins_word[vocabulary] = torch.tensor(begins)
        self._begins_word[vocabulary] = self._begins_word[vocabulary].to(device)

    def advance(self, chunk: Chunk, state: State) -> tuple[Tensor, State]:
        following, charged = self._following(chunk.episodes, chunk.positions)
        return -(charged & (following[:, None] == chunk.ids[..., None])).any(2).float(), state

    def next_values(self, episodes: Episodes, state: State) -> Tensor:
        following, charged = self._following(episodes, episodes.ahead(1))
        values = torch.zeros(len(episodes), len(episodes.vocabulary), device=episodes.device)
        return values.scatter_reduce_(1, following, -charged[:, 0].float(), "amin")

    def _following(self, episodes: Episodes, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The sources' (B, S) tokens after their first, and (B, L, S) which of them cost 1 at (B, L) `positions`."""
        sources, previous = episodes.source_ids, torch.constant_pad_nd(episodes.ids, (1, 0), -1).gather(1, positions)
        words = self._begins_word[episodes.vocabulary][sources[:, 1:]]
        return sources[:, 1:], (sources[:, None, :-1] == previous[..., None]) & words[:, None]
