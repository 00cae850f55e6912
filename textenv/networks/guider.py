"""The guider: a model of how real text moves through feature space (section 3.1 of Zhang et al. 2020)."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from textenv.backend.linear import Linear
from textenv.episodes import Episodes
from textenv.networks.encoder import PrefixEncoder
from textenv.networks.goal import Goal
from textenv.networks.layers import Recurrence
from textenv.states import State
from textenv.tokenization.vocabulary import Vocabulary

HORIZON = 4
"""How many tokens ahead it predicts: the paper's c."""
_POSITIONS = 128
_PRIOR_SENTENCES = 5
_LABEL_SCALE = 4.0
"""A one-hot label would be drowned out by a whole vector of standardised features."""


class Guider(nn.Module):
    """An LSTM that reads each prefix's feature f_t and predicts f_(t + horizon).

    A label, as in equation 9, is part of the first state and of every input. It is carried at the end of the state.

    Attributes:
        typical: The mean feature-matching reward of real text at each position. It is NaN until `calibrate`.
    """

    typical: Tensor

    def __init__(self, vocabulary: Vocabulary, width: int, latent_size: int, horizon: int, label_size: int = 0) -> None:
        super().__init__()
        self.vocabulary, self.latent_size, self.horizon = vocabulary, latent_size, horizon
        self.encoder = PrefixEncoder(vocabulary, width)
        self.config: dict[str, Any] = {"width": width, "latent_size": latent_size, "horizon": horizon}
        self.config["label_size"] = label_size
        with warnings.catch_warnings(action="ignore"):  # With no latent and no label, this layer is only a bias.
            self.initial = nn.Linear(latent_size + label_size, 2 * width)
        self.recurrence = Recurrence(width + label_size, width)
        self.head = Linear(width, width)
        self.register_buffer("typical", torch.full((_POSITIONS,), torch.nan))

    def start(self, latent: Tensor, *label: Tensor) -> State:
        first = self.initial(torch.cat([latent, *label], dim=1))
        return *self.encoder.start(len(latent)), *first.chunk(2, dim=1), *label

    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        """(B, L) tokens → (B, L, width) features, (B, L, width) predictions, and the state after them."""
        features, encoder_state = self.encoder(ids, state[:2])
        predictions, recurrent_state = self.predict(features, state[2:])
        return features, predictions, (*encoder_state, *recurrent_state)

    def predict(self, features: Tensor, state: State) -> tuple[Tensor, State]:
        """Predict future features (the paper's G(s_(t−1), f_t)). No gradient reaches the encoder from here."""
        labels = [_LABEL_SCALE * label[:, None].expand(-1, features.shape[1], -1) for label in state[2:]]
        outputs, after = self.recurrence(torch.cat([features.detach(), *labels], dim=2), state[:2])
        return self.head(outputs).float(), (*after, *state[2:])

    def losses(self, real: Episodes, inputs: Tensor, features: Tensor, predictions: Tensor) -> dict[str, Tensor]:
        """The encoder's losses and equation 8, summed over real text. The shapes are those of `guider_objective`."""
        objective = guider_objective(features.detach(), predictions, real.lengths, self.horizon)
        return self.encoder.losses(inputs, real.written) | {"guider": -(objective * real.written).sum()}

    def modelling_losses(self, real: Episodes) -> dict[str, Tensor]:
        """`losses`, from latent 0."""
        inputs = functional.pad(real.ids, (1, 0), value=self.vocabulary.eos_id)
        features, predictions, _ = self(inputs, self.start(self.typical.new_zeros(len(real), self.latent_size)))
        return self.losses(real, inputs, features, predictions[:, :-1])

    def rewards(self, episodes: Episodes, goal: Goal | None = None) -> Tensor:
        """(B, T) the feature-matching rewards of whole texts."""
        return self.match(episodes.ids, self.start_matching(episodes, goal))[0]

    def start_matching(self, episodes: Episodes, goal: Goal | None = None) -> State:
        """Return the initial state for `match`. The latent is fixed at 0, so a reward depends on the episode alone."""
        first = torch.full((len(episodes), 1), self.vocabulary.eos_id, device=self.typical.device)
        latent, label = self.typical.new_zeros(len(first), self.latent_size), [goal.features(episodes)] if goal else []
        features, predictions, state = self(first, self.start(latent, *label))
        return features.repeat(1, self.horizon, 1), predictions.repeat(1, self.horizon, 1), *state

    def match(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, L) tokens → (B, L) feature-matching rewards, and the state after them."""
        features, predictions, own_state = self(ids, state[2:])
        features, predictions = torch.cat([state[0], features], dim=1), torch.cat([state[1], predictions], dim=1)
        rewards = matching_rewards(features, predictions[:, : -self.horizon], self.horizon)
        return rewards, (features[:, -self.horizon :], predictions[:, -self.horizon :], *own_state)

    def typical_at(self, positions: Tensor) -> Tensor:
        return self.typical[positions.clamp(max=_POSITIONS - 1)]

    @torch.no_grad()
    def calibrate(self, real: Episodes, goal: Goal | None = None) -> None:
        """Estimate `typical`. Positions that few sentences reach are smoothed towards the previous position.

        A sentence counts up to its first unknown word, which no policy can write and the guider cannot foresee.
        """
        special = torch.tensor(self.vocabulary.special_ids, device=self.typical.device)
        totals, counts = torch.zeros(2, _POSITIONS, device=self.typical.device)
        for batch in real.to(self.typical.device).batches(256):
            known = batch.written & ((batch.ids[..., None] == special).any(2).cumsum(1) == 0)
            rewards = self.rewards(batch, goal)[known]
            positions = batch.positions[known].clamp(max=_POSITIONS - 1)
            totals.index_add_(0, positions, rewards)
            counts.index_add_(0, positions, torch.ones_like(rewards))
        level = totals[0] / counts[0].clamp(min=1)
        for position in range(_POSITIONS):
            level = (totals[position] + _PRIOR_SENTENCES * level) / (counts[position] + _PRIOR_SENTENCES)
            self.typical[position] = level


def guider_objective(features: Tensor, predictions: Tensor, lengths: Tensor, horizon: int) -> Tensor:
    """Equation 8: each prediction should match f_(t + c), and the direction from f_t to it.

    Features f_0 to f_T are (B, T + 1, width); predictions from f_0 to f_(T − 1) are (B, T, width). Returns (B, T).
    A target past a sentence's end is its last feature.
    """
    ahead = (torch.arange(predictions.shape[1], device=lengths.device) + horizon).minimum(lengths[:, None])
    current, future = features[:, :-1], features.take_along_dim(ahead[..., None], dim=1)
    return cosine(future, predictions) + cosine(future - current, predictions - current)


def matching_rewards(features: Tensor, predicted: Tensor, horizon: int) -> Tensor:
    """Reward how well f_t, and its direction from each of the last c features, were predicted (r^g_t, section 3.2).

    `features` is (B, c + L, width), with the c before the chunk first. `predicted` is (B, L, width): what the guider
    predicted c = `horizon` tokens earlier. Returns (B, L).
    """
    current, length = features[:, horizon:], predicted.shape[1]
    earlier = (features[:, start : start + length] for start in range(horizon))
    directions = sum(cosine(current - origin, predicted - origin) for origin in earlier)
    return cosine(current, predicted) / 2 + directions / (2 * horizon)


def cosine(a: Tensor, b: Tensor) -> Tensor:
    """Cosine similarity over the last dimension. It fades to 0 for tiny vectors, so rounding noise gets no reward."""
    return torch.linalg.vecdot(a, b) / (a.norm(dim=-1) * b.norm(dim=-1)).clamp(min=0.1)
