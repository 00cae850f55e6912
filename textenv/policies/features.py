"""A guider and a discriminator that read a frozen language model's hidden states."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from textenv.backend import huggingface
from textenv.backend.huggingface import ModelName
from textenv.backend.linear import Linear
from textenv.backend.precision import autocast
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks.goal import Goal
from textenv.networks.guider import HORIZON, Guider, matching_rewards
from textenv.networks.word_vectors import piece_means
from textenv.policies.causal import CausalPolicy
from textenv.states import State
from textenv.tokenization.pretrained import PretrainedVocabulary
from textenv.tokenization.vocabulary import Vocabulary

_DEPTH = 0.8
"""The share of a model's layers that is kept. The last ones serve its next token, and say less of the text so far."""
_VALUES_REMEMBERED = 2**29


class FrozenFeatures(nn.Module):
    """The standardised hidden state of a causal language model after each token, in any vocabulary."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, trunk: CausalPolicy) -> None:
        super().__init__()
        self.config, self.trunk, self.size = {"trunk": trunk}, trunk.requires_grad_(False), trunk.hidden_size
        self.register_buffer("mean", torch.zeros(self.size))
        self.register_buffer("deviation", torch.ones(self.size))
        self._known: dict[tuple[int, ...], Tensor] = {}
        self._values = 0

    @classmethod
    def from_pretrained(cls, name: ModelName, real: Episodes) -> Self:
        """Standardised on `real`. In a vocabulary other than the model's, a token is the mean of its pieces."""
        config, vocabulary = huggingface.load("AutoConfig", name), real.vocabulary
        layers: dict[str, Any] = {"num_hidden_layers": math.ceil(_DEPTH * config.num_hidden_layers)}
        if kinds := getattr(config, "layer_types", None):
            layers["layer_types"] = kinds[: layers["num_hidden_layers"]]
        model = huggingface.load_model(CausalPolicy.auto_class, name, **layers)
        if vocabulary != PretrainedVocabulary.of(name):
            table = piece_means(vocabulary, name, model)
            model.resize_token_embeddings(len(table), mean_resizing=False).weight.data = table
            model.config.update(dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), vocabulary.eos_id))
        trunk = CausalPolicy(vocabulary, model)
        require(trunk.layers, f"Features need a causal language model with a key-value cache, and {name} is not one.")
        features, real = cls(trunk).to(real.device), real.trimmed()
        states = features(trunk.inputs(real.ids), features.start(len(real)))[0][:, 1:][real.written]
        features.mean, features.deviation = states.mean(0), states.std(0, correction=0) + 1e-3
        return features

    def start(self, count: int) -> State:
        return self.trunk.start(self.trunk.prior(count))

    @torch.no_grad()
    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, L) tokens → (B, L, size), and the state after them."""
        with autocast("float32", ids.device):
            hidden, state = self.trunk(ids, state)
        return (hidden - self.mean) / self.deviation, state

    def of(self, episodes: Episodes) -> Tensor:
        """(B, T + 1, size) for whole texts, start token first. They are cached, as training meets each many times."""
        if self._values > _VALUES_REMEMBERED:
            self._known, self._values = {}, 0
        keys = [tuple(ids[:n]) for ids, n in zip(episodes.ids.tolist(), episodes.lengths.tolist(), strict=True)]
        new = [key for key in dict.fromkeys(keys) if key not in self._known]
        rows = [[episodes.vocabulary.eos_id, *key] for key in new]
        for places, ids, _ in huggingface.batches(rows, self.trunk.network):
            for place, states in zip(places, self(ids, self.start(len(ids)))[0], strict=True):
                self._known[new[place]] = kept = states[: len(rows[place])].half()
                self._values += kept.numel()
        padded = nn.utils.rnn.pad_sequence([self._known[key].to(episodes.device) for key in keys], batch_first=True)
        return functional.pad(padded.float(), (0, 0, 0, episodes.seq_len + 1 - padded.shape[1]))


class PretrainedGuider(Guider):
    """A guider whose features f_t are a learned linear map of `frozen`'s. The state is its LSTM's, then the model's."""

    def __init__(self, vocabulary: Vocabulary, frozen: FrozenFeatures, width: int = 128) -> None:
        super().__init__(vocabulary, width, 0, HORIZON)
        del self.encoder
        self.config, self.frozen = {"frozen": frozen, "width": width}, frozen
        self.projection = Linear(frozen.size, width)

    def start(self, latent: Tensor, *label: Tensor) -> State:
        return *self.initial(latent).chunk(2, dim=1), *self.frozen.start(len(latent))

    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        hidden, frozen_state = self.frozen(ids, state[2:])
        features, predictions, own_state = self._project_and_predict(hidden, state[:2])
        return features, predictions, (*own_state, *frozen_state)

    def rewards(self, episodes: Episodes, goal: Goal | None = None) -> Tensor:
        first = self.start(self.typical.new_zeros(len(episodes), 0))[:2]
        outputs = self._project_and_predict(self.frozen.of(episodes), first)[:2]
        features, predictions = (torch.cat([each[:, :1]] * (self.horizon - 1) + [each], dim=1) for each in outputs)
        return matching_rewards(features, predictions[:, : -self.horizon], self.horizon)

    def modelling_losses(self, real: Episodes) -> dict[str, Tensor]:
        """None, since the features need no training and the contrast alone fits the LSTM to them."""
        return {}

    def _project_and_predict(self, hidden: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        features = self.projection(hidden).float()
        outputs, state = self.recurrence(features, state)
        return features, self.head(outputs).float(), state


class PretrainedClassifier(nn.Module):
    """A discriminator that adds up a score for each token, which is an MLP of `frozen`'s features.

    Attributes:
        updates: How many gradient steps it has had.
    """

    updates: Tensor

    def __init__(self, vocabulary: Vocabulary, frozen: FrozenFeatures, width: int = 256) -> None:
        super().__init__()
        self.config, self.vocabulary, self.frozen = {"frozen": frozen, "width": width}, vocabulary, frozen
        self.head = nn.Sequential(nn.Dropout(0.1), Linear(frozen.size, width), nn.GELU(), nn.Linear(width, 1))
        self.register_buffer("updates", torch.tensor(0))

    def forward(self, episodes: Episodes) -> Tensor:
        """(B,) the log-odds that each text is real."""
        held = episodes.positions < episodes.lengths[:, None]
        scores = self.head(self.frozen.of(episodes)[:, 1:][held])[:, 0] / 4
        return scores.new_zeros(held.shape).masked_scatter(held, scores).sum(1)
