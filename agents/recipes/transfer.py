"""Style transfer without parallel text: a style classifier, a policy that undoes swapped styles, then REINFORCE."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn import functional

from textenv.agents.recipes.base import Training, with_validation
from textenv.agents.recipes.mle import MleSettings
from textenv.agents.recipes.phases import BestWeights
from textenv.agents.recipes.rewriting import GUIDED_LSTM, LSTM, VALIDATION_REWRITES, RewritingRecipe, RewritingSettings
from textenv.agents.recipes.soft_argmax import SoftArgmaxTrainer
from textenv.agents.recipes.supervised import Batches, SupervisedTrainer
from textenv.agents.reinforce import ReinforceSettings
from textenv.backend.seeding import seeded
from textenv.data import GRAMMAR, Corpus, Data, Example, load_styles
from textenv.data.corpus import spread
from textenv.data.examples import style_names
from textenv.data.files import PathArgument
from textenv.data.style_swaps import StyleSwaps
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.metrics.intervals import Metrics
from textenv.networks import SentenceClassifier
from textenv.policies import GuidedRewriter, StyleRewriter
from textenv.runs import Run
from textenv.tasks import TransferTask
from textenv.tasks.pairs import in_other_styles
from textenv.tasks.styles import Styles

REWARD, OFFLINE_REWARD = "style * content + 0.05 * fluency", "style * content"
_SENTENCES_PER_STYLE, _VALIDATION_SENTENCES = 60_000, 2000
_CLASSIFIER_BATCH, _CLASSIFIER_WIDTH = 128, 96


@dataclass(frozen=True, kw_only=True)
class TransferSettings(RewritingSettings):
    """How style transfer is trained. The default reward is 'style * content + 0.05 * fluency'."""

    recipe = "transfer"

    soft_argmax_steps: int = 0
    """Train as the paper does: learn to reconstruct, then take this many adversarial updates. It needs an LSTM."""
    mle: MleSettings = field(default_factory=MleSettings)
    rl: ReinforceSettings = field(default_factory=lambda: ReinforceSettings(batch_size=64, kl=0.1))

    def __post_init__(self) -> None:
        super().__post_init__()
        self.at_least(soft_argmax_steps=0)

    def reward_expression(self, *, offline: bool) -> str:
        """`reward`, or the default, which needs no download if `offline`."""
        return self.reward or (OFFLINE_REWARD if offline else REWARD)


TRANSFER_PRESETS = {
    "stable": TransferSettings(),
    "paper": TransferSettings(
        model=GUIDED_LSTM, width=256, mle=MleSettings(steps=1200), soft_argmax_steps=600, rl_steps=0
    ),
}
"""`paper` is section 4 as printed: the guided LSTM, the entropy regulariser and soft-argmax, with no REINFORCE."""


def train_transfer(
    out: PathArgument, data: Data = GRAMMAR, settings: TransferSettings = TRANSFER_PRESETS["stable"], **keywords: Any
) -> Run:
    """Train style transfer on sentences with styles into the run folder `out`. The keywords are those of `Training`."""
    lstm = settings.model in (GUIDED_LSTM, LSTM)
    require(lstm or not settings.soft_argmax_steps, f"soft_argmax_steps needs the model {GUIDED_LSTM} or {LSTM}.")
    with Training(out, **keywords) as training:
        corpus = with_validation(load_styles(data))
        goal = Styles(style_names(corpus.train))
        recipe = RewritingRecipe(training, settings, corpus, goal, _lstm_class(training.resumed, settings))
        train = _balanced(recipe.fitting(corpus.train, warn=True), goal.names, settings.seed)
        validation = spread(recipe.fitting(corpus.validation), _VALIDATION_SENTENCES)
        if not validation:
            training.note_no_validation()
        validation = validation or spread(train, _VALIDATION_SENTENCES)
        expression = settings.reward_expression(offline=recipe.offline)
        asked = in_other_styles(validation, goal.names)
        recipe.set_task(TransferTask, data=Corpus(train), goal=goal, reward=expression)

        def pretrain() -> None:
            if settings.soft_argmax_steps:
                return recipe.pretrain(_as_own_sources(train), _as_own_sources(validation))
            training.announce("Making training pairs by swapping style words")
            swaps = StyleSwaps(train, goal.names)
            pairs, held_out = (recipe.fitting(swaps.pairs(each, settings.seed)) for each in (train, validation))
            require(
                any(p.source != p.text for p in pairs), "No word tells these styles apart. Give more sentences of each."
            )
            return recipe.pretrain(pairs, held_out or pairs)

        real = recipe.demonstrations(_as_own_sources(train[:2]))
        recipe.dry_run(real, lambda: {"classifier": SentenceClassifier(recipe.vocabulary, 1, styles=goal.names)})
        recipe.open(recipe.requests(asked[:8]))
        recipe.phases.once("classifier", lambda: _train_classifier(recipe, goal, train, validation))
        recipe.before_rl(pretrain)
        if settings.soft_argmax_steps:
            recipe.before_rl(lambda: _train_adversarially(recipe, settings, train), "adversarial")
        if settings.rl_steps:
            recipe.reinforce(recipe.requests(spread(asked, VALIDATION_REWRITES)))
        recipe.run.save("policy", recipe.policy)
        return recipe.run


def _lstm_class(resumed: Run | None, settings: TransferSettings) -> type[GuidedRewriter]:
    """Before format 4, the paper's form had a `GuidedRewriter`, which the adversarial phase cannot train."""
    if not settings.soft_argmax_steps:
        return GuidedRewriter
    if not resumed or resumed.record["format"] >= 4:
        return StyleRewriter
    finished = "adversarial" in resumed.state().get("finished", ())
    require(finished, f"{resumed.path} stopped before the end of an earlier method's soft-argmax. Train a new run.")
    return GuidedRewriter


def _balanced(examples: Sequence[Example], names: Sequence[str], seed: int) -> list[Example]:
    """As many sentences of each style. Those of a smaller one repeat."""
    rng, piles = random.Random(seed), [[example for example in examples if example.style == name] for name in names]
    require(all(piles), "Every sentence of one style is too long. Raise max_length.")
    count = min(max(map(len, piles)), _SENTENCES_PER_STYLE)
    shuffled = [rng.sample(pile, len(pile)) for pile in piles]
    return [pile[index % len(pile)] for index in range(count) for pile in shuffled]


def _as_own_sources(examples: Sequence[Example]) -> list[Example]:
    return [example._replace(source=example.text) for example in examples]


def _train_classifier(
    recipe: RewritingRecipe, goal: Styles, train: Sequence[Example], validation: Sequence[Example]
) -> None:
    seed, device = recipe.settings.seed, recipe.training.device
    real, held_out = (recipe.demonstrations(_as_own_sources(examples)) for examples in (train, validation))
    with seeded(seed, "classifier"):
        classifier = SentenceClassifier(recipe.vocabulary, _CLASSIFIER_WIDTH, styles=goal.names).to(device).eval()
        torch.nn.init.normal_(classifier.embedding.weight, std=0.1)
    batches = Batches(real.lengths, _CLASSIFIER_BATCH, seed)
    steps = min(max(2 * batches.per_epoch, 100), 1500)

    def cross_entropy(batch: Episodes) -> torch.Tensor:
        batch = batch.trimmed().to(device)
        return functional.cross_entropy(classifier.logits(batch.ids, batch.lengths), batch.target_values.long())

    def loss(step: int, rows: torch.Tensor, weight: float) -> tuple[torch.Tensor, Metrics]:
        classifier.train()
        value = cross_entropy(real[rows])
        classifier.eval()
        return weight * value, {"loss": value.item()}

    trainer = SupervisedTrainer(
        "classifier", classifier.parameters(), batches, loss, steps=steps, learning_rate=3e-3, seed=seed
    )
    best = BestWeights(classifier, "validation_loss", lambda: {"validation_loss": cross_entropy(held_out).item()})
    parts: dict[str, Any] = {"network": classifier, "optimizer": trainer.optimizer}
    recipe.phases.run("classifier", steps, trainer.update, parts, best=best, spacing=2.5)
    recipe.run.save("classifier", classifier)


def _train_adversarially(recipe: RewritingRecipe, settings: TransferSettings, train: Sequence[Example]) -> None:
    policy, steps = recipe.policy, settings.soft_argmax_steps
    assert isinstance(policy, StyleRewriter)
    classifier, real = recipe.run.classifier().to(policy.device), recipe.demonstrations(_as_own_sources(train))
    trainer = SoftArgmaxTrainer(policy, classifier, real, steps, settings.seed)
    parts: dict[str, Any] = {"policy": policy, "optimizer": trainer.optimizer}
    recipe.phases.run("adversarial", steps, trainer.update, parts)
    policy.calibrate(real, real[:_VALIDATION_SENTENCES])
