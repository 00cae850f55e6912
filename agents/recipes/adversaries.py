"""Training the guider GAN's two rewards to tell real text from the policy's own."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from textenv.agents.recipes.recipe import Recipe
from textenv.agents.recipes.supervised import Batches, SupervisedTrainer
from textenv.backend import distributed
from textenv.backend.optimization import schedule
from textenv.backend.seeding import seeded_per_process
from textenv.episodes import Episodes
from textenv.metrics.intervals import Metrics
from textenv.networks import Guider
from textenv.policies.decoding import generate
from textenv.rewards import Discriminator

Samples = Callable[[int], Episodes]
"""This process's share of the policy's texts for an update."""
_BATCH, _RATE, _SHARPNESS = 128, 1.5e-3, 2.0
_MODELLING_SHARE = 0.03
"""Beside the contrast. At full weight, the losses on real text alone drown it out."""


def samples_of(recipe: Recipe, distinct_batches: int) -> Samples:
    """The batches repeat after `distinct_batches`, which saves sampling and reading them with a large model."""

    @cache
    def batch(number: int) -> Episodes:
        with seeded_per_process(recipe.settings.seed, "samples", number):
            prompts = [""] * math.ceil(_BATCH / distributed.size())
            return generate(recipe.policy, prompts, recipe.max_length)

    return lambda step: batch(step % distinct_batches)


def train_discriminator(recipe: Recipe, discriminator: Discriminator, samples: Samples, steps: int) -> None:
    def update(step: int) -> Metrics:
        schedule(discriminator.optimizer, _RATE, step, steps)
        fake = samples(step)
        with seeded_per_process(recipe.settings.seed, "discriminator", step):
            return discriminator.update(fake)

    recipe.phases.run("discriminator", steps, update, {"discriminator": discriminator})
    recipe.run.save("discriminator", discriminator.network)


def train_guider(recipe: Recipe, guider: Guider, real: Episodes, steps: int, samples: Samples | None = None) -> None:
    """Train `guider` to predict `real`'s features and, given `samples`, to pay those less than real text."""
    seed, phase = recipe.settings.seed, "contrast" if samples else "guider"
    trained = [weight for name, weight in guider.named_parameters() if not name.startswith("frozen.")]
    for weight in trained:
        weight.requires_grad_()
    loss, batches = partial(_guider_loss, guider, real, samples), Batches(real.lengths, _BATCH, seed, sorted_together=1)
    trainer = SupervisedTrainer(
        phase, trained, batches, loss, steps=steps, learning_rate=_RATE, seed=seed, weight_decay=1.0
    )
    recipe.phases.run(phase, steps, trainer.update, {"guider": guider, "optimizer": trainer.optimizer})
    guider.requires_grad_(False)


def contrastive_loss(real: Tensor, fake: Tensor) -> Tensor:
    """The logistic loss of ranking each of the (N,) returns of real texts above each of the (M,) of samples."""
    return functional.softplus(_SHARPNESS * (fake - real[:, None])).mean()


def _guider_loss(
    guider: Guider, real: Episodes, samples: Samples | None, step: int, rows: Tensor, weight: float
) -> tuple[Tensor, Metrics]:
    batch = real[rows].trimmed().to(guider.typical.device)
    tokens = batch.written.sum()
    losses = {name: loss / tokens for name, loss in guider.modelling_losses(batch).items()}
    share = _MODELLING_SHARE if samples else 1.0
    if samples:
        both = batch, samples(step)
        rewards = [each.per_token(lambda _, bucket: guider.rewards(bucket)) * each.written for each in both]
        mean = rewards[0].sum() / tokens  # As in the reward, a typical token earns 0, so length alone earns nothing.
        returns = (paid.sum(1) - mean * each.lengths for paid, each in zip(rewards, both, strict=True))
        losses["contrast"] = contrastive_loss(*returns)
    values = torch.stack(list(losses.values()))
    total = sum(loss if name == "contrast" else share * loss for name, loss in losses.items())
    return weight * cast(Tensor, total), dict(zip(losses, values.tolist(), strict=True))
