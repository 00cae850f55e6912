"""The controller's settings."""

import math
from dataclasses import dataclass

from textenv.errors import require

MAX_CANDIDATES, MAX_CONTINUATIONS = 1024, 65_536


@dataclass(frozen=True, kw_only=True)
class MpcSettings:
    """How the controller searches."""

    particles: int | None = None
    """N: partial texts kept for each output. The default is 8, or 2 for a rewrite."""
    candidates: int = 4
    """K: continuations tried from each particle."""
    horizon: int | None = None
    """c: tokens in each. The default is 1, or 4 for a rewrite or with rollouts."""
    stride: int | None = None
    """Tokens to commit to before planning again, up to the horizon. The default is 1, or the horizon for a rewrite or
    with rollouts."""
    softness: float | None = None
    """0, the default, searches for the best text. Above 0, texts are sampled in proportion to the policy's probability
    times exp(return / softness)."""
    likelihood_weight: float = 0.4
    """What the search gives for a standard deviation of likelihood, in standard deviations of return."""
    length_penalty: float = 0.6
    """A text's likelihood is its log-probability over its length to this power. A higher one favours longer texts."""
    rollouts: bool | None = None
    """With no learned value, whether terminal plug-ins score each continuation rolled to its end, or as it stands. The
    default is to roll it out, unless all of them can score prefixes."""

    def __post_init__(self) -> None:
        particles, horizon = (1 if each is None else each for each in (self.particles, self.horizon))
        require(
            min(particles, self.candidates, horizon) >= 1,
            "The controller needs a particle, a candidate and a token to look at.",
        )
        require(
            self.candidates <= MAX_CANDIDATES, f"candidates is at most {MAX_CANDIDATES:,}, not {self.candidates:,}."
        )
        require(
            particles * self.candidates <= MAX_CONTINUATIONS,
            f"particles × candidates is at most {MAX_CONTINUATIONS:,}.",
        )
        require(0 <= (self.softness or 0) < math.inf, f"softness is 0 or more, not {self.softness}.")
        require(
            0 <= self.likelihood_weight < math.inf, f"likelihood_weight is 0 or more, not {self.likelihood_weight}."
        )
        require(0 <= self.length_penalty <= 2, f"length_penalty is from 0 to 2, not {self.length_penalty}.")
        within = self.stride is None or 1 <= self.stride <= (self.horizon or self.stride)
        require(within, "stride is from 1 to the horizon.")
