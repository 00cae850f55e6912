"""What a prefix is worth."""

from torch import Tensor, nn

from textenv.networks.layers import Recurrence
from textenv.states import State
from textenv.vocabulary import Vocabulary


class PrefixValue(nn.Module):
    """An LSTM that predicts, after each token, what the text has still to earn."""

    def __init__(self, vocabulary: Vocabulary, width: int = 64) -> None:
        super().__init__()
        self.vocabulary, self.config, self.width = vocabulary, {"width": width}, width
        self.embedding = nn.Embedding(len(vocabulary), width)
        nn.init.normal_(self.embedding.weight, std=0.3)
        self.recurrence = Recurrence(width, width)
        self.head = nn.Linear(width, 1)

    def start(self, count: int) -> State:
        zeros = self.head.weight.new_zeros(count, self.width)
        return zeros, zeros

    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, L) tokens → (B, L) values, and the state after them."""
        outputs, state = self.recurrence(self.embedding(ids), state)
        return self.head(outputs)[..., 0], state
