"""Style transfer without parallel text: a style classifier, a policy that undoes swapped styles, then REINFORCE."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn import functional

from textenv.agents.recipes.base import Training, dry_run, with_validation
from textenv.agents.recipes.mle import MleSettings
from textenv.agents.recipes.phases import BestWeights
from textenv.agents.recipes.rewriting import GUIDED_LSTM, LSTM, Rewriter, RewritingSettings
from textenv.agents.recipes.soft_argmax import SoftArgmaxTrainer
from textenv.agents.recipes.supervised import Batches
from textenv.agents.reinforce import ReinforceSettings
from textenv.backend.optimization import adamw, optimizer_step, schedule
from textenv.backend.seeding import seeded, seeded_per_process
from textenv.data import GRAMMAR, Corpus, Data, Example, load_styles
from textenv.data.corpus import spread
from textenv.data.examples import style_names
from textenv.data.files import PathArgument
from textenv.data.style_swaps import StyleSwaps
from textenv.envs.transfer import TransferVectorEnv
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.metrics.intervals import Metrics
from textenv.networks import SentenceClassifier
from textenv.plugins import Reward, parse_reward
from textenv.policies import GuidedRewriter
from textenv.runs import Run
from textenv.tasks.pairs import demonstrations, in_other_styles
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
        model=GUIDED_LSTM, width=256, mle=MleSettings(steps=2000), soft_argmax_steps=600, rl_steps=0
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
        rewriter = Rewriter(training, settings, corpus, goal)
        train = _balanced(rewriter.fitting(corpus.train, aloud=True), goal.names, settings.seed)
        validation = spread(rewriter.fitting(corpus.validation), _VALIDATION_SENTENCES)
        if not validation:
            training.note_no_validation()
        validation = validation or spread(train, _VALIDATION_SENTENCES)
        expression = settings.reward_expression(offline=rewriter.offline)
        asked = in_other_styles(validation, goal.names)

        def reward(run: Run) -> Reward:
            return parse_reward(expression, run=run, goal=goal, examples=Corpus(train), data=[e.text for e in train])

        def pretrain() -> None:
            if settings.soft_argmax_steps:
                return rewriter.pretrain(_as_own_sources(train), _as_own_sources(validation))
            training.announce("Making training pairs by swapping style words")
            swaps = StyleSwaps(train, goal.names)
            pairs, held_out = (rewriter.fitting(swaps.pairs(each, settings.seed)) for each in (train, validation))
            require(
                any(p.source != p.text for p in pairs), "No word tells these styles apart. Give more sentences of each."
            )
            return rewriter.pretrain(pairs, held_out or pairs)

        training.announce("Trying the reward")
        dry_run(rewriter.policy, _reconstructions(rewriter, train[:2]), rewriter.max_length, reward)
        rewriter.open(asked)
        rewriter.phases.once("classifier", lambda: _train_classifier(rewriter, goal, train, validation))
        rewriter.before_rl(pretrain)
        if settings.soft_argmax_steps:
            rewriter.before_rl(lambda: _train_adversarially(rewriter, settings, train), "adversarial")
        if settings.rl_steps:
            training.announce("Preparing the reward and the env")
            paid = reward(rewriter.run)
            envs = TransferVectorEnv(tokenizer=rewriter.run, data=Corpus(train), reward=paid, device=training.device)
            rewriter.reinforce(envs, asked, paid)
        rewriter.run.save("policy", rewriter.policy)
        return rewriter.run


def _balanced(examples: Sequence[Example], names: Sequence[str], seed: int) -> list[Example]:
    """As many sentences of each style. Those of a smaller one repeat."""
    rng, piles = random.Random(seed), [[example for example in examples if example.style == name] for name in names]
    require(all(piles), "Every sentence of one style is too long. Raise max_length.")
    count = min(max(map(len, piles)), _SENTENCES_PER_STYLE)
    shuffled = [rng.sample(pile, len(pile)) for pile in piles]
    return [pile[index % len(pile)] for index in range(count) for pile in shuffled]


def _as_own_sources(examples: Sequence[Example]) -> list[Example]:
    return [example._replace(source=example.text) for example in examples]


def _reconstructions(rewriter: Rewriter, examples: Sequence[Example]) -> Episodes:
    return demonstrations(rewriter.vocabulary, rewriter.goal, _as_own_sources(examples), rewriter.max_length)


def _train_classifier(
    rewriter: Rewriter, goal: Styles, train: Sequence[Example], validation: Sequence[Example]
) -> None:
    seed, device = rewriter.settings.seed, rewriter.training.device
    real, held_out = (_reconstructions(rewriter, examples) for examples in (train, validation))
    with seeded(seed, "classifier"):
        classifier = SentenceClassifier(rewriter.vocabulary, _CLASSIFIER_WIDTH, styles=goal.names).to(device).eval()
        torch.nn.init.normal_(classifier.embedding.weight, std=0.1)
    batches, optimizer = Batches(real.lengths, _CLASSIFIER_BATCH, seed), adamw(classifier.parameters(), 0.01)
    steps = min(max(2 * batches.per_epoch, 100), 1500)

    def losses(batch: Episodes) -> torch.Tensor:
        batch = batch.trimmed().to(device)
        return functional.cross_entropy(classifier.logits(batch.ids, batch.lengths), batch.target_values.long())

    def update(step: int) -> Metrics:
        schedule(optimizer, 3e-3, step, steps)
        rows, weight = batches[step]
        with seeded_per_process(seed, "classifier", step):
            classifier.train()
            optimizer_step(optimizer, weight * (loss := losses(real[rows])), max_norm=1.0)
            classifier.eval()
        return {"loss": loss.item()}

    best = BestWeights(classifier, "validation_loss", lambda: {"validation_loss": losses(held_out).item()})
    rewriter.phases.run(
        "classifier", steps, update, {"network": classifier, "optimizer": optimizer}, best=best, spacing=2.5
    )
    rewriter.run.save("classifier", classifier)


def _train_adversarially(rewriter: Rewriter, settings: TransferSettings, train: Sequence[Example]) -> None:
    policy, steps = rewriter.policy, settings.soft_argmax_steps
    assert isinstance(policy, GuidedRewriter)
    classifier, real = rewriter.run.classifier().to(policy.device), _reconstructions(rewriter, train)
    trainer = SoftArgmaxTrainer(policy, classifier, real, steps, settings.seed)
    parts: dict[str, Any] = {"policy": policy, "optimizer": trainer.optimizer, "code": trainer.code_classifier}
    rewriter.phases.run("adversarial", steps, trainer.update, parts)
    policy.calibrate(real, real[:_VALIDATION_SENTENCES])
