"""The Gaussian latent that a guided policy starts from."""

import math

import torch
from torch import Tensor, nn

FREE_NATS = 4.0
"""Free bits (Kingma et al. 2016): this much KL is almost unpenalised, or the decoder would ignore the latent. The
latent comes to encode the topic, so a low temperature sharpens the wording without narrowing the topics."""
COMPONENTS = 2048


class Latent(nn.Module):
    """A Gaussian posterior for each sentence, and the prior that noise is drawn from.

    Training pulls the posteriors towards the standard normal, but never all the way, and noise from there would give
    some kinds of sentence too often. So `fit_prior` replaces it with a mixture of training sentences' posteriors.
    """

    components: Tensor

    def __init__(self, feature_width: int, width: int, size: int) -> None:
        super().__init__()
        self.posterior = nn.Sequential(nn.Linear(feature_width, width), nn.ReLU(), nn.Linear(width, 2 * size))
        self.register_buffer("components", torch.zeros(COMPONENTS, 2 * size))

    def forward(self, sentences: Tensor) -> tuple[Tensor, Tensor]:
        """(B, feature_width) → (B, size) latents, and each posterior's (B,) KL divergence from the prior.

        In training that is the standard normal. Otherwise it is the mixture, and the KL is estimated at the latent.
        """
        gaussians = self.posterior(sentences).float()
        latents = _sample(gaussians, None)
        if self.training:
            return latents, gaussian_kl(*gaussians.chunk(2, dim=1))
        log_prior = _log_density(self.components, latents[:, None]).logsumexp(1) - math.log(COMPONENTS)
        return latents, _log_density(gaussians, latents) - log_prior

    def prior(self, count: int, generator: torch.Generator | None) -> Tensor:
        chosen = torch.randint(COMPONENTS, (count,), generator=generator, device=self.components.device)
        return _sample(self.components[chosen], generator)

    @torch.no_grad()
    def fit_prior(self, sentences: Tensor) -> None:
        """Set the mixture prior from the (COMPONENTS, feature_width) features of training sentences."""
        self.components.copy_(self.posterior(sentences))


def gaussian_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """(B, size) → (B,): the KL divergence from the standard normal."""
    return (mean.square() + log_variance.exp() - log_variance - 1).sum(1) / 2


def _sample(gaussians: Tensor, generator: torch.Generator | None) -> Tensor:
    mean, log_variance = gaussians.chunk(2, dim=-1)
    return mean + (log_variance / 2).exp() * torch.randn(mean.shape, generator=generator, device=mean.device)


def _log_density(gaussians: Tensor, points: Tensor) -> Tensor:
    """Compute the Gaussian log-density up to a constant, which cancels in a ratio."""
    mean, log_variance = gaussians.chunk(2, dim=-1)
    return -((points - mean).square() / log_variance.exp() + log_variance).sum(-1) / 2
