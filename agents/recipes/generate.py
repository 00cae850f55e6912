"""The guider GAN's recipe (Algorithm 1 of Zhang et al. 2020): likelihood, then a discriminator, then REINFORCE."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

from torch import Tensor
from torch.optim.swa_utils import AveragedModel

from textenv.agents.recipes.base import Training, with_validation
from textenv.agents.recipes.mle import MAX_STEPS, MleSettings, Pretrainer
from textenv.agents.recipes.phases import BestWeights, Stateful
from textenv.agents.recipes.recipe import PolicySettings, Recipe
from textenv.agents.reinforce import ReinforceSettings
from textenv.backend import distributed
from textenv.backend.seeding import seeded, seeded_per_process
from textenv.data import GRAMMAR, Corpus, Data, load_corpus
from textenv.data.files import PathArgument
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.metrics.intervals import Metrics
from textenv.networks import SentenceClassifier
from textenv.policies import GuidedPolicy, LstmPolicy
from textenv.policies.decoding import generate
from textenv.rewards import Discriminator
from textenv.runs import Run
from textenv.tasks import GenerationTask
from textenv.tasks.base import checked_length, fitting_length
from textenv.tokenization.rows import Rows
from textenv.tokenization.vocabulary import WordVocabulary

_VALIDATION_SENTENCES = 2000
_NATS_TOLERATED = 0.1


@dataclass(frozen=True, kw_only=True)
class GenerateSettings(PolicySettings):
    """How a generator is trained."""

    recipe = "generate"

    reward: str | None = None
    """A reward expression. The default is 'guider + discriminator', or the discriminator alone with no guider."""
    guider: bool = True
    """Give the LSTM a guider, a latent and the plan-ahead gate."""
    rl_steps: int = 400
    """REINFORCE updates. With 0, the result is the pre-trained policy."""
    discriminator_steps: int = 300
    """Updates of the discriminator before RL."""
    width: int = 256
    """Hidden size of the embeddings and the LSTM. The guider's is half that."""
    dropout: float = 0.3
    """Dropout probability during pre-training."""
    max_words: int = 10_000
    """The vocabulary is the commonest words of the training set, up to this many."""
    characters: bool = False
    """Make each character a token, for scripts that have no spaces."""
    max_length: int | None = None
    """The most tokens in a text, with its end token. The default fits all but outliers; longer lines are left out."""
    mle: MleSettings = field(default_factory=MleSettings)
    rl: ReinforceSettings = field(
        default_factory=lambda: ReinforceSettings(batch_size=128, learning_rate=1.5e-4, mle=0.1, ramp=50)
    )

    def __post_init__(self) -> None:
        self.at_least(rl_steps=0, discriminator_steps=1, width=1, max_words=1)
        require(0 <= self.dropout < 1, f"dropout is from 0 to below 1, not {self.dropout}.")

    def reward_expression(self) -> str:
        """`reward`, or the default."""
        return self.reward or ("guider + discriminator" if self.guider else "discriminator")


PRESETS = {
    "stable": GenerateSettings(),
    "paper": GenerateSettings(
        reward="guider(centred=False) * discriminator(probability=True)",
        rl=replace(GenerateSettings().rl, baseline="none", normalize=False, kl=0.0, mle=0.0),
    ),
}
"""`paper` is the objective as printed, for ablations: Q with no baseline and no KL penalty."""


def train_generate(
    out: PathArgument, data: Data = GRAMMAR, settings: GenerateSettings = PRESETS["stable"], **keywords: Any
) -> Run:
    """Train a generator on real sentences into the run folder `out`. The keywords are those of `Training`."""
    with Training(out, **keywords) as training:
        corpus = with_validation(load_corpus(data))
        vocabulary = WordVocabulary.build(corpus.train, settings.max_words, characters=settings.characters)
        rows = Rows.of(vocabulary, corpus.train)
        length = fitting_length(rows.lengths) if settings.max_length is None else checked_length(settings.max_length)
        train = Episodes.from_rows(vocabulary, rows, length)
        training.count_left_out(len(corpus.train), len(train), length)
        validation = Episodes.from_texts(vocabulary, corpus.validation[:_VALIDATION_SENTENCES], length)
        if not len(validation):
            training.note_no_validation()
            validation = train
        with seeded(settings.seed, "weights"):
            network = partial(GuidedPolicy, feature_width=(settings.width + 1) // 2) if settings.guider else LstmPolicy
            policy = network(vocabulary, settings.width, settings.dropout)
        recipe = Recipe(training, settings, corpus, policy, length)
        recipe.set_task(GenerationTask, data=corpus, reward=settings.reward_expression())
        recipe.dry_run(train, lambda: _untrained_discriminator(vocabulary), data=Corpus(corpus.train[:1000]))
        recipe.open()
        cap = 20_000 if recipe.run.record["format"] == 1 else MAX_STEPS  # An old run keeps its schedule.
        recipe.before_rl(
            lambda: Pretrainer(policy, train, settings.mle, settings.seed, cap).run(recipe.phases, validation)
        )
        recipe.phases.once("discriminator", lambda: _pretrain_discriminator(recipe, policy, settings))
        if settings.rl_steps:
            _reinforce(recipe, validation)
        return recipe.run


def _untrained_discriminator(vocabulary: WordVocabulary) -> dict[str, SentenceClassifier]:
    discriminator = SentenceClassifier(vocabulary, 1)
    discriminator.updates += 1
    return {"discriminator": discriminator}


def _pretrain_discriminator(recipe: Recipe, policy: LstmPolicy, settings: GenerateSettings) -> None:
    """Train a discriminator that starts from the policy's embeddings, on new samples at every update."""
    embeddings = policy.embedding.weight.detach()
    with seeded(settings.seed, "discriminator"):
        classifier = SentenceClassifier(recipe.vocabulary, settings.width).to(policy.device)
    classifier.embedding.load_state_dict({"weight": embeddings / (2 * embeddings.std())})
    discriminator = Discriminator(classifier, data=recipe.corpus)

    def update(step: int) -> Metrics:
        with seeded_per_process(settings.seed, "discriminator", step):
            return discriminator.update(generate(policy, [""] * math.ceil(128 / distributed.size()), recipe.max_length))

    recipe.phases.run("discriminator", settings.discriminator_steps, update, {"discriminator": discriminator})
    recipe.run.save("discriminator", classifier)


def _reinforce(recipe: Recipe, validation: Episodes) -> None:
    """Train with REINFORCE, and keep a moving average of the weights, validated by its likelihood."""
    policy, (agent, reward) = recipe.policy, recipe.make_agent()
    adversaries = [plugin for plugin in reward.unwrapped_plugins if isinstance(plugin, Discriminator)]
    average = AveragedModel(policy, recipe.training.device, avg_fn=_recent_average)
    parts: dict[str, Stateful] = {"policy": policy, "agent": agent, "average": average}
    parts |= {f"discriminator {number}": adversary for number, adversary in enumerate(adversaries)}

    def update(step: int) -> Metrics:
        metrics = agent.update().figures
        average.update_parameters(policy)
        return metrics

    def validate() -> Metrics:
        return {"validation_nll": cast(LstmPolicy, average.module).held_out_nll(validation)}

    # Only the default reward aims at real text. Under any other, the policy is meant to move away from it.
    tolerance = math.inf if recipe.settings.reward else _NATS_TOLERATED
    best = BestWeights(average.module, "validation_nll", validate, tolerance=tolerance)
    recipe.phases.run("rl", recipe.settings.rl_steps, update, parts, best=best, from_start=True)
    policy.load_state_dict(average.module.state_dict())
    recipe.run.save("policy", policy)
    if adversaries:
        recipe.run.save("discriminator", adversaries[0].network)


def _recent_average(average: Tensor, weights: Tensor, count: Tensor | int) -> Tensor:
    """A mean over roughly the last third of the updates. It evens out the swings of adversarial training."""
    return average.lerp(weights, 4 / (count + 4))
