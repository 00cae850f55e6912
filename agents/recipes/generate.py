"""The guider GAN's recipe (Algorithm 1 of Zhang et al. 2020): likelihood, then a discriminator, then REINFORCE."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, cast

from torch import Tensor

from textenv.agents.recipes.adversaries import train_guider, train_rewards, untrained_discriminator
from textenv.agents.recipes.base import Training, with_validation
from textenv.agents.recipes.mle import MAX_STEPS, MleSettings, Pretrainer
from textenv.agents.recipes.phases import BestWeights, Stateful
from textenv.agents.recipes.recipe import PolicySettings, Recipe, running_average
from textenv.agents.reinforce import ReinforceSettings
from textenv.backend.seeding import seeded
from textenv.data import GRAMMAR, Corpus, Data, load_corpus
from textenv.data.files import PathArgument
from textenv.episodes import Episodes
from textenv.errors import InputError, require
from textenv.metrics.intervals import Metrics
from textenv.networks.word_vectors import built_on, word_vectors
from textenv.policies import CausalPolicy, GatedPolicy, GuidedPolicy, LstmPolicy, Policy
from textenv.policies.features import FrozenFeatures
from textenv.rewards import Discriminator
from textenv.runs import Run
from textenv.runs.loading import load_policy, run_of
from textenv.tasks import GenerationTask
from textenv.tasks.base import checked_length, fitting_length
from textenv.tokenization.rows import Rows
from textenv.tokenization.vocabulary import WordVocabulary

_VALIDATION_SENTENCES = 2000
_NATS_TOLERATED = 0.1
NONE, WORD_VECTORS = "none", "distilbert/distilgpt2"
_FEWEST_FOR_VECTORS, _LSTM_RATE = 1000, 1.5e-4
_GATE_STEPS = _CONTRAST_STEPS = 300
_TEXTS_TO_STANDARDISE = 256


@dataclass(frozen=True, kw_only=True)
class GenerateSettings(PolicySettings):
    """How a generator is trained."""

    recipe = "generate"

    reward: str | None = None
    """A reward expression. The default is 'guider + discriminator', or the discriminator alone with no guider."""
    model: str | None = None
    """A Hugging Face causal model to fine-tune, by name or folder. The default is an LSTM, trained from scratch."""
    word_vectors: str | None = None
    """A Hugging Face model whose word embeddings the LSTM's are built on, or 'none'. The default is
    distilbert/distilgpt2, unless the data is the built-in grammar, characters, or under 1,000 texts."""
    features: str | None = None
    """A Hugging Face causal model whose frozen hidden states the guider's reward and the discriminator read, or 'none'
    for small networks of their own. The default is `model`."""
    guider: bool = True
    """Give the policy a guider and the plan-ahead gate, and the LSTM a latent."""
    guider_steps: int | None = None
    """Updates in which the reward's guider learns to pay real text more than the policy's. The default is 300 with
    features, and otherwise 0: the reward is then by the gate's guider, as in the paper."""
    rl_steps: int = 400
    """REINFORCE updates, at a learning rate of 1.5e-4 for the LSTM. With 0, the result is the pre-trained policy."""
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
    rl: ReinforceSettings = field(default_factory=lambda: ReinforceSettings(batch_size=128, mle=0.1, ramp=50))

    def __post_init__(self) -> None:
        self.at_least(rl_steps=0, discriminator_steps=1, width=1, max_words=1)
        require((self.guider_steps or 0) >= 0, f"guider_steps is 0 or more, not {self.guider_steps}.")
        require(0 <= self.dropout < 1, f"dropout is from 0 to below 1, not {self.dropout}.")
        require(not (self.model and self.characters), "A Hugging Face model has its own tokens. Leave out characters.")

    @classmethod
    def of(cls, run: Run) -> Self:
        """A run of format 1 or 2 had no word vectors, and one guider."""
        settings = super().of(run)
        known = "guider_steps" in run.record["settings"]
        return settings if known else replace(settings, word_vectors=NONE, features=NONE, guider_steps=0)

    def with_defaults(self, corpus: Corpus) -> Self:
        """With the settings whose defaults depend on the model and the data filled in."""
        plain = self.model or self.characters or corpus.source == GRAMMAR or len(corpus.train) < _FEWEST_FOR_VECTORS
        rate = _LSTM_RATE if self.rl.learning_rate is None and not self.model else self.rl.learning_rate
        features = self.features or self.model or NONE
        return replace(
            self,
            guider_steps=_CONTRAST_STEPS * (features != NONE) if self.guider_steps is None else self.guider_steps,
            word_vectors=self.word_vectors or (NONE if plain else WORD_VECTORS),
            features=features,
            rl=replace(self.rl, learning_rate=rate),
        )

    def reward_expression(self) -> str:
        """`reward`, or the default."""
        return self.reward or ("guider + discriminator" if self.guider else "discriminator")


PRESETS = {
    "stable": GenerateSettings(),
    "paper": GenerateSettings(
        reward="guider(centred=False, discount=0.25) * discriminator(probability=True)",
        word_vectors=NONE,
        rl=replace(GenerateSettings().rl, baseline="none", normalize=False, kl=0.0, mle=0.0),
    ),
}
"""`paper` is the method as printed, for ablations: nothing pre-trained, and Q with no baseline and no KL penalty."""


def train_generate(
    out: PathArgument, data: Data = GRAMMAR, settings: GenerateSettings = PRESETS["stable"], **keywords: Any
) -> Run:
    """Train a generator on real sentences into the run folder `out`. The keywords are those of `Training`."""
    with Training(out, **keywords) as training:
        corpus = with_validation(load_corpus(data))
        settings = settings.with_defaults(corpus)
        with seeded(settings.seed, "weights"):
            policy = _new_policy(settings, corpus)
        vocabulary = policy.vocabulary
        rows = Rows.of(vocabulary, corpus.train)
        length = fitting_length(rows.lengths) if settings.max_length is None else checked_length(settings.max_length)
        train = Episodes.from_rows(vocabulary, rows, length)
        training.count_left_out(len(corpus.train), len(train), length)
        validation = Episodes.from_texts(vocabulary, corpus.validation[:_VALIDATION_SENTENCES], length)
        if not len(validation):
            training.note_no_validation()
            validation = train
        policy.check_episodes(train)
        vectors, frozen = _pretrained_parts(settings, train)
        recipe = Recipe(training, settings, corpus, policy, length)
        recipe.set_task(GenerationTask, data=corpus, reward=settings.reward_expression())
        recipe.dry_run(train, lambda: untrained_discriminator(vocabulary), data=Corpus(corpus.train[:1000]))
        recipe.open()
        if isinstance(policy, GatedPolicy):
            _train_gate_guider(recipe, policy, train, settings.mle.steps or _GATE_STEPS)
        recipe.before_rl(lambda: _pretrain(recipe, settings, train, validation, vectors))
        guider_steps = (settings.guider_steps or 0) if settings.guider else 0
        train_rewards(recipe, train, validation, frozen, settings.width, settings.discriminator_steps, guider_steps)
        if settings.rl_steps:
            _reinforce(recipe, validation)
        return recipe.run


def _new_policy(settings: GenerateSettings, corpus: Corpus) -> Policy:
    feature_width = (settings.width + 1) // 2
    if settings.model:
        decoder = None if run_of(settings.model) else load_policy(settings.model)
        if not isinstance(decoder, CausalPolicy):
            raise InputError(f"{settings.model} is not a Hugging Face causal language model, such as {WORD_VECTORS}.")
        return GatedPolicy(decoder.vocabulary, decoder, feature_width) if settings.guider else decoder
    vocabulary = WordVocabulary.build(corpus.train, settings.max_words, characters=settings.characters)
    network = partial(GuidedPolicy, feature_width=feature_width) if settings.guider else LstmPolicy
    return network(vocabulary, settings.width, settings.dropout)


def _pretrained_parts(settings: GenerateSettings, train: Episodes) -> tuple[Tensor | None, FrozenFeatures | None]:
    """The word vectors and the frozen features. They load before training, so that a wrong name shows at once."""
    vectors, features = (None if name == NONE else name for name in (settings.word_vectors, settings.features))
    require(not (vectors and settings.model), "word_vectors are for the LSTM. A Hugging Face model has its own.")
    try:
        table = word_vectors(train.vocabulary, vectors) if vectors else None
    except InputError as error:
        raise InputError(f"{error} Or train without it, by --word-vectors none.") from error
    sample = train[:: math.ceil(len(train) / _TEXTS_TO_STANDARDISE)]
    with seeded(settings.seed, "features"):
        return table, FrozenFeatures.from_pretrained(features, sample) if features else None


def _pretrain(
    recipe: Recipe, settings: GenerateSettings, train: Episodes, validation: Episodes, vectors: Tensor | None
) -> None:
    policy, cap = recipe.policy, 20_000 if recipe.run.record["format"] == 1 else MAX_STEPS  # Its schedule stays.
    embeddings = [module for name, module in policy.named_modules() if name.rpartition(".")[2] == "embedding"]
    with seeded(settings.seed, "word vectors"), nullcontext() if vectors is None else built_on(vectors, embeddings):
        Pretrainer(policy, train, settings.mle, settings.seed, cap).run(recipe.phases, validation)


def _train_gate_guider(recipe: Recipe, policy: GatedPolicy, train: Episodes, steps: int) -> None:
    """A new guider needs far larger steps than a pre-trained model, so it learns first, and alone."""

    def train_and_save() -> None:
        train_guider(recipe, policy.guider, train, steps)
        recipe.run.save("policy", policy)

    if not recipe.phases.once("guider", train_and_save):
        policy.guider.load_state_dict(cast(GatedPolicy, recipe.run.policy()).guider.state_dict())


def _reinforce(recipe: Recipe, validation: Episodes) -> None:
    """Train with REINFORCE, and keep a moving average of the weights, validated by its likelihood."""
    policy, (agent, reward) = recipe.policy, recipe.make_agent()
    adversaries = [plugin for plugin in reward.unwrapped_plugins if isinstance(plugin, Discriminator)]
    average = running_average(policy)
    parts: dict[str, Stateful] = {"policy": policy, "agent": agent, "average": average}
    parts |= {f"discriminator {number}": adversary for number, adversary in enumerate(adversaries)}

    def update(step: int) -> Metrics:
        metrics = agent.update().figures
        average.update_parameters(policy)
        return metrics

    def validate() -> Metrics:
        return {"validation_nll": cast(Policy, average.module).held_out_nll(validation)}

    # Only the default reward aims at real text. Under any other, the policy is meant to move away from it.
    tolerance = math.inf if recipe.settings.reward else _NATS_TOLERATED
    best = BestWeights(average.module, "validation_nll", validate, tolerance=tolerance)
    recipe.phases.run("rl", recipe.settings.rl_steps, update, parts, best=best, from_start=True)
    policy.load_state_dict(average.module.state_dict())
    recipe.run.save("policy", policy)
    if adversaries:
        recipe.run.save("discriminator", adversaries[0].network)
