"""The peers that are no package: an LSTM language model, as it is usually written in PyTorch."""

import torch
from torch import Tensor, nn
from torch.nn import functional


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
