"""Any terminal reward as a dense one: each token earns the change that it makes to the score of the text so far."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from textenv.episodes import Episodes
from textenv.errors import require
from textenv.plugins.base import (
    Chunk,
    Composition,
    DenseReward,
    Plugin,
    Reward,
    RewardLike,
    as_reward,
    checked_discount,
    values_of,
)
from textenv.plugins.terms import Term
from textenv.states import State
from textenv.tokenization.vocabulary import Vocabulary

_PREFIXES_PER_CALL = 1024


def densify(reward: RewardLike, *, discount: float = 1.0) -> Reward:
    """`reward` with the same terms and the same return, paid token by token. It scores every prefix of each text.

    Args:
        reward: A terminal plug-in, a function, or a composition of them. It should mean something for a prefix.
        discount: With 1, the gradient is that of `reward`. A lower one is less noisy, and trusts the prefixes' scores.
    """
    reward, discount = as_reward(reward), checked_discount(discount)
    for plugin in reward.plugins:
        require(not plugin.credits_tokens, f"{plugin.name} has a value for each token. Leave it outside densify.")
    return Composition(tuple(Term(t.weight, (_ScoreChange(t, discount),)) for t in reward.expanded()))


class _ScoreChange(DenseReward):
    """One term of `densify`. The state is the latest score, which is 0 before the first generated token.

    A prefix that cannot be scored keeps the score before it. A finished text that cannot be scored returns 0.
    """

    unsafe_in_product = "a change of score can be negative. Multiply first, as in densify(a * b)."

    def __init__(self, term: Term, discount: float) -> None:
        self._term = replace(term, weight=1.0)
        self._inner = Composition((self._term,)).plugins
        self.name, self.discount, self.log_prob_weight = term.name, discount, self._term.log_prob_weight

    def start(self, episodes: Episodes) -> State:
        return (torch.zeros(len(episodes), device=episodes.device),)

    def advance(self, chunk: Chunk, state: State) -> tuple[Tensor, State]:
        episodes = chunk.episodes
        scores = torch.full_like(chunk.ids, torch.nan, dtype=torch.float32)
        if len(places := torch.nonzero(chunk.generated)):
            for rows, columns in (part.T for part in places.split(_PREFIXES_PER_CALL)):
                scores[rows, columns] = self._score(episodes[rows], chunk.positions[rows, columns] + 1)
        final = (chunk.positions == episodes.lengths[:, None] - 1) & episodes.ended[:, None]
        scores = torch.cat([state[0][:, None], scores.where(~final, scores.nan_to_num())], dim=1)
        latest = (~scores.isnan() * torch.arange(scores.shape[1], device=scores.device)).cummax(1).values
        scores = scores.gather(1, latest)
        return scores.diff(dim=1), (scores[:, -1],)

    def _score(self, episodes: Episodes, lengths: Tensor) -> Tensor:
        """(N,) the score of each row's first `lengths` tokens."""
        ids = episodes.ids.masked_fill(episodes.positions >= lengths[:, None], episodes.vocabulary.pad_id)
        return self._term.value(values_of(self._inner, replace(episodes, ids=ids, lengths=lengths)))[:, 0]

    @property
    def parts(self) -> Sequence[Plugin]:
        return self._inner

    def prepare(self, vocabulary: Vocabulary, device: torch.device) -> None:
        for plugin in self._inner:
            plugin.prepare(vocabulary, device)

    def check(self, starts: Episodes) -> None:
        for plugin in self._inner:
            plugin.check(starts)
