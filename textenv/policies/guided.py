"""The guider GAN's generator (section 3.1 of Zhang et al. 2020)."""

import torch
from torch import Tensor, nn

from textenv.backend.linear import Linear
from textenv.episodes import Episodes
from textenv.networks.guider import HORIZON, Guider
from textenv.networks.latent import COMPONENTS, FREE_NATS, Latent
from textenv.policies.base import Likelihood
from textenv.policies.lstm import LstmPolicy
from textenv.states import State
from textenv.tokenization.vocabulary import Vocabulary


class GuidedPolicy(LstmPolicy):
    """An LSTM decoder whose output is gated by the guider's prediction of future features.

    Both start from one Gaussian latent: the encoded sentence when training on real text, and noise when generating.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        width: int = 256,
        dropout: float = 0.5,
        latent_size: int = 4,
        feature_width: int = 128,
        horizon: int = HORIZON,
    ) -> None:
        super().__init__(vocabulary, width, dropout)
        self.config |= {"latent_size": latent_size, "feature_width": feature_width, "horizon": horizon}
        self.latent_size = latent_size
        self.guider = Guider(vocabulary, feature_width, latent_size, horizon)
        self.latent = Latent(feature_width, width, latent_size)
        self.initial = nn.Linear(latent_size, 2 * width)
        self.gate = plan_ahead_gate(feature_width, width)

    def prior(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        return self.latent_scale * self.latent.prior(count, generator)

    def start(self, latent: Tensor) -> State:
        return *self.initial(latent).chunk(2, dim=1), *self.guider.start(latent)

    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        _, predictions, guider_state = self.guider(ids, state[2:])
        hidden, decoder_state = self.plan_ahead(ids, predictions, state[:2])
        return hidden, (*decoder_state, *guider_state)

    def plan_ahead(self, ids: Tensor, predictions: Tensor, state: State) -> tuple[Tensor, State]:
        """Gate the decoder's (B, L, hidden_size) output by a linear map of the guider's prediction (equations 5-7)."""
        outputs, state = super().forward(ids, state)
        return outputs * self.gate(self.dropout(predictions.detach())), state

    def likelihood(self, episodes: Episodes) -> Likelihood:
        """Compute the negative ELBO and, while the guider is training, its losses and the encoder's."""
        guider, inputs = self.guider, self.inputs(episodes.ids)
        features, sentences = self._sentence_features(episodes)
        latent, divergences = self.latent(sentences)
        predictions, _ = guider.predict(features[:, :-1], guider.start(latent.detach())[2:])
        hidden, _ = self.plan_ahead(inputs[:, :-1], predictions, self.start(latent)[:2])
        scored = self.scored(episodes)
        kl = divergences.sum()
        nll = kl - self._log_probs(hidden, episodes.ids, scored).sum()
        if not (self.training and guider.head.weight.requires_grad):
            return Likelihood(nll, scored.sum())
        losses = guider.losses(episodes, inputs, features, predictions)
        losses["free_nats"] = -0.95 * kl.clamp(max=FREE_NATS * len(episodes))
        return Likelihood(nll, scored.sum(), losses)

    @torch.no_grad()
    def calibrate(self, train: Episodes, validation: Episodes) -> None:
        """Fit the latent's prior, and measure the guider's mean reward on real text."""
        spread = train[torch.arange(COMPONENTS) * len(train) // COMPONENTS].to(self.device)
        self.latent.fit_prior(torch.cat([self._sentence_features(batch)[1] for batch in spread.batches(256)]))
        self.guider.calibrate(validation)

    def freeze_for_rl(self) -> None:
        """Also freeze the guider and the posterior, which must model real text only."""
        super().freeze_for_rl()
        self.guider.requires_grad_(False)
        self.latent.requires_grad_(False)

    def _sentence_features(self, episodes: Episodes) -> tuple[Tensor, Tensor]:
        """Encode every prefix, (B, T + 1, feature_width), and each whole sentence, (B, feature_width)."""
        encoder = self.guider.encoder
        features, _ = encoder(self.inputs(episodes.ids), encoder.start(len(episodes)))
        return features, features.take_along_dim(episodes.lengths[:, None, None], dim=1)[:, 0]


def plan_ahead_gate(feature_width: int, width: int) -> Linear:
    """Build the gate's linear map (the paper's φ), initialised to pass the decoder's output unchanged."""
    gate = Linear(feature_width, width)
    nn.init.zeros_(gate.weight)
    nn.init.ones_(gate.bias)
    return gate
