"""The hyperparameters of `Reinforce`."""

from dataclasses import dataclass
from typing import Literal, get_args

from textenv.errors import require

Baseline = Literal["none", "batch", "leave-one-out", "greedy"]


@dataclass(frozen=True, kw_only=True)
class ReinforceSettings:
    """How REINFORCE learns."""

    batch_size: int | None = None
    """Episodes in an update. The default is the number of envs, or 64 for a single env."""
    learning_rate: float | None = None
    """Learning rate of the Adam optimizer. The default is 3e-4, or 2e-5 for a pre-trained Hugging Face model."""
    baseline: Baseline = "leave-one-out"
    """What a return is compared with: nothing, the batch's mean, the mean of the others with its prompt (RLOO), or
    the greedy episode's (self-critical)."""
    samples_per_prompt: int = 4
    """Episodes that share a prompt. The leave-one-out baseline compares them with each other."""
    normalize: bool = True
    """Measure rewards in standard deviations of the returns so far, so that the other weights suit any reward."""
    kl: float = 0.6
    """Weight of the KL divergence from the starting policy. An agent that starts from scratch has no such penalty."""
    entropy: float = 0.0
    """Weight of the entropy of each choice."""
    mle: float = 0.0
    """Weight of the likelihood of the env's real sentences."""
    ramp: int = 0
    """Updates over which the loss moves from that likelihood alone to the full objective."""
    length_normalized: bool = False
    """Divide each episode's loss by its length, as the simplification paper does."""

    def __post_init__(self) -> None:
        require(self.baseline in get_args(Baseline), f"baseline is one of {get_args(Baseline)}, not {self.baseline!r}.")
        for name in ("learning_rate", "kl", "entropy", "mle", "ramp"):
            require(0 <= (getattr(self, name) or 0) < float("inf"), f"{name} is 0 or more, not {getattr(self, name)}.")
        require(self.batch_size is None or self.batch_size >= 1, "batch_size is 1 or more.")
        require(self.samples_per_prompt >= 1, "samples_per_prompt is 1 or more.")
