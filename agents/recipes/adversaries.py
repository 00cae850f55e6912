"""Training the guider GAN's two rewards to tell real text from the policy's own."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional

from textenv.agents.recipes.recipe import Recipe
from textenv.agents.recipes.supervised import Batches, SupervisedTrainer
from textenv.backend import distributed
from textenv.backend.optimization import schedule
from textenv.backend.seeding import seeded, seeded_per_process
from textenv.episodes import Episodes
from textenv.metrics.intervals import Metrics
from textenv.networks import Guider, SentenceClassifier
from textenv.policies import LstmPolicy, Policy
from textenv.policies.decoding import generate
from textenv.policies.features import FrozenFeatures, PretrainedClassifier, PretrainedGuider
from textenv.rewards import Discriminator
from textenv.tokenization.vocabulary import Vocabulary

Samples = Callable[[int], Episodes]
"""This process's share of the policy's texts for an update."""
_BATCH, _RATE, _SHARPNESS, _COSTLY_BATCHES = 128, 1.5e-3, 2.0, 100
_MODELLING_SHARE = 0.03
"""Beside the contrast. At full weight, the losses on real text alone drown it out."""


def train_rewards(
    recipe: Recipe,
    train: Episodes,
    validation: Episodes,
    frozen: FrozenFeatures | None,
    width: int,
    discriminator_steps: int,
    guider_steps: int,
) -> None:
    """Train the discriminator and, given steps, the reward's guider, on the same samples of the pre-trained policy."""
    policy: Any = recipe.policy
    vocabulary, seed = policy.vocabulary, recipe.settings.seed
    samples = _samples_of(recipe, costly=bool(frozen or policy.pretrained))
    with seeded(seed, "discriminator"):
        classifier = PretrainedClassifier(vocabulary, frozen, width) if frozen else _small_classifier(policy, width)
    discriminator = Discriminator(classifier.to(policy.device), data=recipe.corpus)
    recipe.phases.once(
        "discriminator", partial(_train_discriminator, recipe, discriminator, samples, discriminator_steps)
    )

    def contrast() -> None:
        with seeded(seed, "guider"):
            guider = PretrainedGuider(vocabulary, frozen, (width + 1) // 2) if frozen else deepcopy(policy.guider)
        known = train[~policy.special.cpu()[train.ids].logical_and(train.written).any(1)]  # <unk> gives real text away.
        train_guider(recipe, guider.to(policy.device), known if len(known) else train, guider_steps, samples)
        guider.calibrate(validation)
        recipe.run.save("guider", guider)

    if guider_steps:
        recipe.phases.once("contrast", contrast)


def untrained_discriminator(vocabulary: Vocabulary) -> dict[str, SentenceClassifier]:
    """A stand-in, for trying a reward before any training."""
    discriminator = SentenceClassifier(vocabulary, 1)
    discriminator.updates += 1
    return {"discriminator": discriminator}


def _small_classifier(policy: Policy, width: int) -> SentenceClassifier:
    """It starts from an LSTM's own embeddings."""
    classifier = SentenceClassifier(policy.vocabulary, width)
    if isinstance(policy, LstmPolicy):
        embeddings = policy.embedding.weight.detach()
        classifier.embedding.load_state_dict({"weight": embeddings / (2 * embeddings.std())})
    return classifier


def _samples_of(recipe: Recipe, *, costly: bool) -> Samples:
    """Batches that are `costly` to sample or to read are kept, and repeat."""

    def batch(number: int) -> Episodes:
        with seeded_per_process(recipe.settings.seed, "samples", number):
            prompts = [""] * math.ceil(_BATCH / distributed.size())
            return generate(recipe.policy, prompts, recipe.max_length)

    kept = cache(batch)
    return (lambda step: kept(step % _COSTLY_BATCHES)) if costly else batch


def _train_discriminator(recipe: Recipe, discriminator: Discriminator, samples: Samples, steps: int) -> None:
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
