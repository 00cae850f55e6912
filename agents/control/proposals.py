"""Proposing continuations: from the policy, within the constraints, and towards the tokens that pay."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from textenv.plugins import DenseReward
from textenv.plugins.stepping import DenseStates
from textenv.policies import Policy
from textenv.policies.decoding import decode
from textenv.policies.sampling import draw, nucleus
from textenv.states import State

_NATS_FOR_PAYING = 30.0
"""What is added to the logit of a token that pays more than the likeliest one. It outweighs any word's rarity."""


class Tokens(NamedTuple):
    """Proposed tokens, in three tensors of one shape.

    Attributes:
        ids: The tokens.
        log_probs: The policy's own, or −∞ where there was no token to propose.
        log_ratios: The importance weights: log of the probability under the policy over that under the proposal.
    """

    ids: Tensor
    log_probs: Tensor
    log_ratios: Tensor


@dataclass(frozen=True)
class Proposer:
    """Draws tokens from the policy, tilted by any `next_values`.

    With a `softness`, the tilt is exp(value / softness). In a search, the proposals that are marked as `seeking` take
    a token that pays more than the likeliest one, if there is any. At temperature 0 they are the likeliest tokens.

    Attributes:
        weights: Each plug-in that has `next_values`, with its weight in the return.
    """

    policy: Policy
    weights: dict[DenseReward, float]
    softness: float
    temperature: float
    top_p: float
    generator: torch.Generator | None

    def __call__(self, hidden: Tensor, dense: DenseStates, seeking: Tensor, forced: Tensor) -> Tokens:
        """K tokens for each of B rows, from one call for its logits.

        `seeking` is (B, K). So is `forced`, whose tokens are taken where they are not padding.
        """
        rows, valuing = torch.arange(len(hidden), device=hidden.device), dense.only(self.weights)
        parts = [
            self._propose(part, valuing[index].next_values() if self.weights else {}, *rest)
            for part, index, *rest in self.policy.projections(hidden, rows, seeking, forced)
        ]
        return Tokens(*map(torch.cat, zip(*parts, strict=True)))

    def follow(self, first: Tokens, state: State, dense: DenseStates, seeking: Tensor, forced: Tensor) -> Tokens:
        """(B, L) continuations that begin with the (B, 1) `first`, where `forced` is (B, L).

        `state` and `dense` are from before `first`. Whatever comes after a text's end is to be ignored.
        """
        later = Tokens(forced.clone(), *torch.zeros(2, *forced.shape, device=forced.device))
        start = (valuing := dense.only(self.weights).extended(first.ids)).episodes
        going, tokens = torch.arange(len(start), device=start.device), first.ids

        def choose(step: int, rows: Tensor, hidden: Tensor) -> Tensor:
            nonlocal valuing, going, tokens
            if step and self.weights:
                kept = torch.searchsorted(going, rows)
                valuing, going = valuing[kept].extended(tokens[kept]), rows
            chosen = self(hidden, valuing, seeking[rows], forced[rows, step + 1, None])
            for whole, column in zip(later, chosen, strict=True):
                whole[:, step + 1].index_copy_(0, rows, column[:, 0])
            return (tokens := chosen.ids)[:, 0]

        decode(self.policy, start, *self.policy.step(first.ids[:, 0], state), forced.shape[1] - 1, chooser=choose)
        return Tokens(*(torch.cat([head, rest[:, 1:]], dim=1) for head, rest in zip(first, later, strict=True)))

    def _propose(self, hidden: Tensor, values: dict[DenseReward, Tensor], seeking: Tensor, forced: Tensor) -> Tokens:
        vocabulary, count = self.policy.vocabulary, seeking.shape[1]
        log_probs = self.policy.all_logits(hidden).log_softmax(1)
        allowed = log_probs if self.temperature in (0, 1) else (log_probs / self.temperature).log_softmax(1)
        pays = None
        for plugin, each in values.items():
            allowed = allowed.where(each > -torch.inf, -torch.inf) if plugin.forbids else allowed
            if weight := self.weights[plugin]:
                weighted = weight * each.nan_to_num(neginf=0.0)
                pays = weighted if pays is None else pays + weighted
        proposal = target = self._truncated(allowed)
        if self.softness and values:
            proposal = (target if pays is None else target + pays / self.softness).log_softmax(1)
        if self.softness or pays is None:
            ids = self._draw(proposal, count)
        else:
            usual = pays.gather(1, allowed.argmax(1, keepdim=True))
            tilted = self._truncated(allowed.add((pays - usual).sign(), alpha=_NATS_FOR_PAYING))
            plain, sought = (self._draw(each, (count + 1) // 2) for each in (target, tilted))
            pairs = torch.arange(count, device=hidden.device) // 2
            ids = torch.where(seeking, sought[:, pairs], plain[:, pairs])
        ids = ids.where(forced == vocabulary.pad_id, forced)
        possible = allowed.gather(1, ids) > -torch.inf
        ratios = (target.gather(1, ids) - proposal.gather(1, ids)).nan_to_num()
        return Tokens(
            ids.where(possible, vocabulary.eos_id), log_probs.gather(1, ids).where(possible, -torch.inf), ratios
        )

    def _truncated(self, logits: Tensor) -> Tensor:
        """With −∞ outside the nucleus, whose tokens share all the probability that there was."""
        if self.top_p == 1:
            return logits
        kept = nucleus(logits.softmax(1), self.top_p)
        return logits.where(kept > 0, -torch.inf) - kept.sum(1, keepdim=True).log()

    def _draw(self, logits: Tensor, count: int) -> Tensor:
        if self.temperature:
            return draw(logits, 1.0, self.generator, count)
        likeliest = logits.topk(min(count, logits.shape[1])).indices
        return likeliest[:, torch.arange(count, device=logits.device) % likeliest.shape[1]]
