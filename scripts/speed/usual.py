"""The peers that are no package: an LSTM language model and a controller, as they are usually written in PyTorch."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from textenv.episodes import Episodes


class UsualLstm(nn.Module):
    """Of the same sizes as `LstmPolicy`, less its extra hidden layer."""

    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.embedding, self.output = nn.Embedding(words, width), nn.Linear(width, words)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.optimizer = torch.optim.Adam(self.parameters())

    @torch.no_grad()
    def sample(self, given: Tensor, length: int) -> Tensor:
        """(B, L) beginnings, which start with the first token → (B, length) texts."""
        tokens, state, columns = given, None, [given[:, 1:]]
        for _ in range(length + 1 - given.shape[1]):
            hidden, state = self.lstm(self.embedding(tokens), state)
            tokens = torch.multinomial(self.output(hidden[:, -1]).softmax(-1), 1)
            columns.append(tokens)
        return torch.cat(columns, dim=1)

    def step(self, ids: Tensor, weights: Tensor | float = 1.0) -> None:
        """One update on the weighted cross-entropy of (B, T) padded texts."""
        logits = self.output(self.lstm(self.embedding(functional.pad(ids, (1, -1), value=1)))[0])
        nll = functional.cross_entropy(logits.flatten(0, 1), ids.flatten(), ignore_index=0, reduction="none")
        self.optimizer.zero_grad()
        (nll.view_as(ids) * weights).mean().backward()
        self.optimizer.step()


@torch.no_grad()
def usual_controller(policy: Any, texts: int, length: int, candidates: int = 8, horizon: int = 4) -> Tensor:
    """(texts, length) tokens, by an eager loop over a guided policy's own networks, which keeps all their states."""
    guider, rows = policy.guider, torch.arange(texts, device=policy.device).repeat_interleave(candidates)
    tokens, written = torch.ones(texts, 1, dtype=torch.long, device=policy.device), []
    state = policy.start(policy.prior(texts))
    matching = guider.start_matching(Episodes.from_prompts(policy.vocabulary, [""] * texts, length))
    for _ in range(length):
        tried, ahead = [tokens[rows]], tuple(part[rows] for part in state)
        for _ in range(horizon):
            hidden, ahead = policy(tried[-1], ahead)
            tried.append(torch.multinomial(policy.logits(hidden[:, 0]).softmax(-1), 1))
        rewards, _ = guider.match(torch.cat(tried[1:], dim=1), tuple(part[rows] for part in matching))
        chosen = torch.multinomial((4 * rewards.sum(1).view(texts, -1)).softmax(-1), 1)
        _, state = policy(tokens, state)
        written.append(tokens := tried[1].view(texts, -1).gather(1, chosen))
        _, matching = guider.match(tokens, matching)
    return torch.cat(written, dim=1)
