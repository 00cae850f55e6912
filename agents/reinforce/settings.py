"""The hyperparameters of `Reinforce`."""

from dataclasses import dataclass
from typing import Literal, get_args

from textenv.errors import require

Baseline = Literal["none", "batch", "leave-one-out", "greedy", "group"]
DEFAULT_KL = 0.6


@dataclass(frozen=True, kw_only=True)
class ReinforceSettings:
    """How REINFORCE learns."""

    batch_size: int | None = None
    """Episodes in an update. The default is the number of envs, or 64 for a single env."""
    learning_rate: float | None = None
    """Learning rate of the Adam optimizer. The default is 3e-4, or 2e-5 for a pre-trained Hugging Face model
    with no adapter."""
    baseline: Baseline = "leave-one-out"
    """What a return is compared with: nothing, the batch's mean, the mean of the others with its prompt (RLOO), the
    greedy episode's (self-critical), or its group's mean (GRPO, with that paper's loss as TRL has it)."""
    samples_per_prompt: int | None = None
    """Episodes that share a prompt, and are compared with each other. The default is 4, or 8 for GRPO."""
    normalize: bool = True
    """Measure rewards in standard deviations of the returns so far, so that the other weights suit any reward.
    GRPO measures them in those of their group."""
    kl: float | None = None
    """Weight of the KL divergence from the starting policy. The default is 0.6, or 0.04 for GRPO. An agent that
    starts from scratch has no such penalty."""
    entropy: float = 0.0
    """Weight of the entropy of each choice."""
    mle: float = 0.0
    """Weight of the likelihood of the env's real sentences."""
    ramp: int = 0
    """Updates over which the loss moves from that likelihood alone to the full objective."""
    length_normalized: bool = False
    """Divide each episode's loss by its length, as the simplification paper does."""
    temperature: float = 1.0
    """Of the rollouts. The loss is of the policy at that temperature."""
    epochs: int = 1
    """Gradient steps on each batch. After the first, the probability ratios are clipped as in PPO."""
    clip_range: float = 0.2
    """How far from 1 such a ratio may go."""
    micro_batch_size: int | None = None
    """Episodes in a backward pass, to save memory. Their gradients add up to the batch's."""
    gradient_checkpointing: bool = False
    """Recompute a causal model's activations in the backward pass, to save memory on long texts."""

    def __post_init__(self) -> None:
        grpo = self.baseline == "group"
        for name, default in {"kl": 0.04 if grpo else DEFAULT_KL, "samples_per_prompt": 8 if grpo else 4}.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, default)
        require(self.baseline in get_args(Baseline), f"baseline is one of {get_args(Baseline)}, not {self.baseline!r}.")
        for name in ("learning_rate", "kl", "entropy", "mle", "ramp"):
            require(0 <= (getattr(self, name) or 0) < float("inf"), f"{name} is 0 or more, not {getattr(self, name)}.")
        for name, least in {
            "batch_size": 1,
            "micro_batch_size": 1,
            "epochs": 1,
            "samples_per_prompt": 1 + grpo,
        }.items():
            require(getattr(self, name) is None or getattr(self, name) >= least, f"{name} is {least} or more.")
        for name in ("temperature", "clip_range"):
            require(1e-3 <= getattr(self, name) < float("inf"), f"{name} is 0.001 or more, not {getattr(self, name)}.")
