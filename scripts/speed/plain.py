"""Our own baselines: sampling, training and planning, written for speed in plain PyTorch."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from textenv.episodes import Episodes

_PAD, _START = 0, 1
_CPU_BATCH, _CPU_LOGITS, _GPU_BATCH, _GPU_LOGITS = 384, 6_000_000, 8192, 2**27
"""The most texts in a batch, and logits at a time. On a CPU, more would fall out of the cache."""
_ROWS_FOR_CELL = 24
"""Up to this batch size, one step on a CPU is faster by the LSTM cell than by the whole-sequence kernel."""


def sample_tokens(probabilities: Tensor, count: int = 1) -> Tensor:
    """(B, V) → (B, count), by inverting the cumulative sum. On a CPU that is far faster than `torch.multinomial`."""
    cdf = probabilities.cumsum(-1)
    uniform = torch.rand(len(cdf), count, device=cdf.device)
    return torch.searchsorted(cdf, uniform * cdf[:, -1:])


class PlainLstm(nn.Module):
    """`LstmPolicy`'s network: tied embeddings, an LSTM, a linear layer, and one dropout mask for each sentence."""

    def __init__(self, words: int, width: int, dropout: float, device: torch.device) -> None:
        super().__init__()
        self.embedding, self.bias = nn.Embedding(words, width), nn.Parameter(torch.zeros(words))
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.lstm, self.output = nn.LSTM(width, width, batch_first=True), nn.Linear(width, width)
        self.dropout, self.device = dropout, device
        self.batch_size, logits = (_CPU_BATCH, _CPU_LOGITS) if device.type == "cpu" else (_GPU_BATCH, _GPU_LOGITS)
        self.rows_per_projection = min(self.batch_size, logits // words)
        self.to(device)

    def forward(self, ids: Tensor) -> Tensor:
        """(B, T) texts → (B, T, width), from which each of their tokens is predicted."""
        inputs = self.embedding(functional.pad(ids, (1, -1), value=_START))
        return self.output(self._dropped(self.lstm(self._dropped(inputs))[0]))

    def logits(self, hidden: Tensor) -> Tensor:
        return functional.linear(hidden, self.embedding.weight, self.bias)

    @torch.no_grad()
    def sample(self, texts: int, length: int, *, with_log_probs: bool = False) -> tuple[Tensor, Tensor]:
        """(texts, length) tokens, and their log-probabilities if asked for."""
        ids = torch.empty(texts, length, dtype=torch.long, device=self.device)
        chosen = torch.ones(texts, length, device=self.device)
        for batch, batch_chosen in zip(ids.split(self.batch_size), chosen.split(self.batch_size), strict=True):
            tokens = torch.full_like(batch[:, :1], _START)
            hidden = cell = self.bias.new_zeros(len(batch), self.lstm.hidden_size)
            for step in range(length):
                hidden, cell = self._step(tokens, hidden, cell)
                probabilities = self.logits(self.output(hidden)).softmax(-1)
                batch[:, step : step + 1] = tokens = sample_tokens(probabilities)
                if with_log_probs:
                    batch_chosen[:, step : step + 1] = probabilities.gather(1, tokens)
        return ids, chosen.log()

    @torch.no_grad()
    def log_probs(self, ids: Tensor) -> Tensor:
        """(B, T) of (B, T) texts that have no padding."""
        size, parts = self.rows_per_projection, []
        for batch in ids.split(self.batch_size):
            for hidden, targets in zip(self(batch).flatten(0, 1).split(size), batch.flatten().split(size), strict=True):
                parts.append(functional.cross_entropy(self.logits(hidden), targets, reduction="none"))
        return -torch.cat(parts).view_as(ids)

    def backward(self, ids: Tensor, weights: Tensor, *, padded: bool) -> None:
        """Add the gradient of the cross-entropy of (B, T) texts, under (B, T) weights.

        Only real tokens are projected onto the vocabulary, in parts that stay in the cache for their backward pass.
        """
        size, gradients = self.rows_per_projection, []
        hidden, ids, weights = self(ids).flatten(0, 1), ids.flatten(), weights.flatten()
        if padded:
            real = torch.nonzero(ids != _PAD)[:, 0]
            hidden, ids, weights = hidden.index_select(0, real), ids[real], weights[real]
        for part, targets, weight in zip(*(each.detach().split(size) for each in (hidden, ids, weights)), strict=True):
            nll = functional.cross_entropy(self.logits(part.requires_grad_()), targets, reduction="none")
            nll.backward(weight)
            gradients.append(part.grad)
        hidden.backward(torch.cat(gradients))

    def _step(self, tokens: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        inputs = self.embedding(tokens)
        if len(tokens) <= _ROWS_FOR_CELL or not tokens.is_cpu:
            return torch.lstm_cell(inputs[:, 0], (hidden, cell), *self.lstm.all_weights[0])
        _, (hidden, cell) = self.lstm(inputs, (hidden[None], cell[None]))
        return hidden[0], cell[0]

    def _dropped(self, inputs: Tensor) -> Tensor:
        return inputs * functional.dropout(torch.ones_like(inputs[:, :1]), self.dropout) if self.dropout else inputs


class PlainMle:
    """Maximum likelihood, with fused AdamW and a clipped gradient."""

    def __init__(self, model: PlainLstm) -> None:
        self.model, self.optimizer = model, torch.optim.AdamW(model.parameters(), fused=True)

    def update(self, ids: Tensor) -> None:
        """One step on (B, T) padded texts."""
        self.optimizer.zero_grad()
        self.model.backward(ids, torch.full(ids.shape, 1 / ids.numel(), device=ids.device), padded=True)
        nn.utils.clip_grad_norm_(self.model.parameters(), 5.0, foreach=True)
        self.optimizer.step()


class PlainReinforce:
    """`Reinforce`'s update: a leave-one-out baseline, a KL penalty, a frozen output layer, fused Adam and clipping."""

    def __init__(self, model: PlainLstm, kl: float) -> None:
        model.embedding.requires_grad_(False)
        model.bias.requires_grad_(False)
        self.model, self.reference, self.kl = model, deepcopy(model).to(model.device), kl
        self.trained = [weight for weight in model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.Adam(self.trained, 3e-4, fused=True)

    def update(self, episodes: int, length: int) -> int:
        """One step on new episodes, whose rewards are random and cost nothing. Returns the number of tokens."""
        ids, log_probs = self.model.sample(episodes, length, with_log_probs=True)
        log_ratio = log_probs - self.reference.log_probs(ids)
        returns = torch.randn(episodes, 1, device=ids.device) - self.kl * log_ratio.flip(1).cumsum(1).flip(1)
        advantages = returns - (returns.sum(0) - returns) / max(1, episodes - 1)
        self.optimizer.zero_grad()
        size = self.model.batch_size
        for batch, weights in zip(ids.split(size), (advantages / episodes).split(size), strict=True):
            self.model.backward(batch, weights, padded=False)
        nn.utils.clip_grad_norm_(self.trained, 1.0, foreach=True)
        self.optimizer.step()
        return ids.numel()


@torch.no_grad()
def plain_controller(policy: Any, texts: int, length: int, particles: int = 8, candidates: int = 4) -> Tensor:
    """(texts, length) tokens, by an eager particle search over a guided policy's own networks."""
    guider, count, device = policy.guider, texts * particles, policy.device
    parents = torch.arange(count, device=device).repeat_interleave(candidates)
    firsts = particles * candidates * torch.arange(texts, device=device)[:, None]
    ids, state = torch.full((count, 1), _START, device=device), policy.start(policy.prior(count))
    matching = guider.start_matching(Episodes.from_prompts(policy.vocabulary, [""] * count, length))
    totals = torch.zeros(2, count, device=device)

    def propose(hidden: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = policy.logits(hidden).softmax(-1)
        tokens = sample_tokens(probabilities, candidates)
        return tokens.flatten(), probabilities.gather(1, tokens).log().flatten()

    for _ in range(length):
        hidden, state = policy(ids[:, -1:], state)
        parts = (propose(part) for (part,) in policy.projections(hidden[:, 0]))
        tokens, log_probs = map(torch.cat, zip(*parts, strict=True))
        rewards, matching = guider.match(tokens[:, None], tuple(part[parents] for part in matching))
        totals = totals[:, parents] + torch.stack([rewards[:, 0], log_probs])
        returns, likelihoods = (each / each.std(1, keepdim=True) for each in totals.view(2, texts, -1))
        kept = ((returns + 0.4 * likelihoods).topk(particles).indices + firsts).flatten()
        ids, totals = torch.cat([ids[parents[kept]], tokens[kept, None]], dim=1), totals[:, kept]
        state, matching = tuple(part[parents[kept]] for part in state), tuple(part[kept] for part in matching)
    return ids[totals[0].view(texts, -1).argmax(1) + firsts[:, 0] // candidates, 1:]
