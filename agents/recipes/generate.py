"""The guider GAN's recipe (Algorithm 1 of Zhang et al. 2020): likelihood, then a discriminator, then REINFORCE."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

from torch import Tensor
from torch.optim.swa_utils import AveragedModel

from textenv.agents.agent import Agent
from textenv.agents.recipes.base import RecipeSettings, Training, dry_run, with_validation
from textenv.agents.recipes.mle import MOST_STEPS, MleSettings, Pretrainer
from textenv.agents.recipes.phases import BestWeights, Phases, Stateful
from textenv.agents.reinforce import Reinforce, ReinforceSettings
from textenv.backend import distributed
from textenv.backend.seeding import derive_seed, seeded, seeded_per_process
from textenv.data import GRAMMAR, Corpus, Data, load_corpus
from textenv.data.files import PathArgument
from textenv.envs.generate import GenerateVectorEnv
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.metrics.intervals import Metrics
from textenv.networks import SentenceClassifier
from textenv.policies import GuidedPolicy, LstmPolicy
from textenv.policies.decoding import generate
from textenv.rewards import Discriminator
from textenv.runs import Run
from textenv.tasks.base import checked_length, fitting_length
from textenv.tokenization.rows import Rows
from textenv.tokenization.vocabulary import WordVocabulary

_VALIDATION_SENTENCES = 2000
_NATS_TOLERATED = 0.1


@dataclass(frozen=True, kw_only=True)
class GenerateSettings(RecipeSettings):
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
    """Of the embeddings and the LSTM. The guider's is half that."""
    dropout: float = 0.3
    """While learning from real text."""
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
"""`paper` is the objective as printed, for ablations: Q with no baseline and no anchor."""


def train_generate(
    out: PathArgument, data: Data = GRAMMAR, settings: GenerateSettings = PRESETS["stable"], **keywords: Any
) -> Run:
    """Train a generator on real sentences into the run folder `out`. The keywords are those of `Training`."""
    with Training(out, **keywords) as training:
        recipe = _Recipe(with_validation(load_corpus(data)), settings, training)
        policy, length = recipe.policy, recipe.max_length
        training.announce("Trying the reward")
        dry_run(
            policy, recipe.train, length, lambda run: recipe.envs(run, Corpus(recipe.corpus.train[:1000])).task.reward
        )
        run = training.open(settings, recipe.corpus, policy, recipe.vocabulary, length)
        agent = Agent(policy, length, settings.seed, training.device, training.precision)
        phases = Phases(run, training.report, training.notify, agent.generate, training.announce)
        if not phases.once("mle", lambda: recipe.pretrain(run, phases)):
            policy.load_state_dict(run.policy("pretrained").state_dict())
        phases.once("discriminator", lambda: recipe.pretrain_discriminator(run, phases))
        if settings.rl_steps:
            training.announce("Preparing the reward and the env")
            recipe.reinforce(run, phases)
        return run


class _Recipe:
    def __init__(self, corpus: Corpus[str], settings: GenerateSettings, training: Training) -> None:
        self.corpus, self.settings, self.device = corpus, settings, training.device
        self.vocabulary = WordVocabulary.build(corpus.train, settings.max_words, characters=settings.characters)
        rows, limit = Rows.of(self.vocabulary, corpus.train), settings.max_length
        self.max_length = fitting_length(rows.lengths) if limit is None else checked_length(limit)
        self.train = Episodes.from_rows(self.vocabulary, rows, self.max_length)
        training.count_left_out(len(corpus.train), len(self.train), self.max_length)
        self.validation = Episodes.from_texts(
            self.vocabulary, corpus.validation[:_VALIDATION_SENTENCES], self.max_length
        )
        if not len(self.validation):
            training.note_no_validation()
            self.validation = self.train
        with seeded(settings.seed, "weights"):
            guided = partial(GuidedPolicy, feature_width=(settings.width + 1) // 2)
            network = guided if settings.guider else LstmPolicy
            self.policy: LstmPolicy = network(self.vocabulary, settings.width, settings.dropout).to(self.device).eval()

    def pretrain(self, run: Run, phases: Phases) -> None:
        most = 20_000 if run.record["format"] == 1 else MOST_STEPS  # Its schedule does not change under it.
        Pretrainer(self.policy, self.train, self.settings.mle, self.settings.seed, most).run(phases, self.validation)
        run.save("pretrained", self.policy)
        run.save("policy", self.policy)

    def pretrain_discriminator(self, run: Run, phases: Phases) -> None:
        """It starts from the policy's embeddings, and sees new samples at every update."""
        seed, embeddings = self.settings.seed, self.policy.embedding.weight.detach()
        with seeded(seed, "discriminator"):
            classifier = SentenceClassifier(self.vocabulary, self.settings.width).to(self.device)
        classifier.embedding.load_state_dict({"weight": embeddings / (2 * embeddings.std())})
        discriminator = Discriminator(classifier, data=self.corpus)

        def update(step: int) -> Metrics:
            with seeded_per_process(seed, "discriminator", step):
                return discriminator.update(
                    generate(self.policy, [""] * math.ceil(128 / distributed.size()), self.max_length)
                )

        phases.run("discriminator", self.settings.discriminator_steps, update, {"discriminator": discriminator})
        run.save("discriminator", classifier)

    def reinforce(self, run: Run, phases: Phases) -> None:
        envs, seed = self.envs(run, self.corpus), derive_seed(self.settings.seed, "rl")
        agent = Reinforce(envs, self.policy, settings=self.settings.rl, seed=seed, device=self.device)
        adversaries = [plugin for plugin in envs.task.reward.plugins if isinstance(plugin, Discriminator)]
        average = AveragedModel(self.policy, self.device, avg_fn=_recent_average)
        parts: dict[str, Stateful] = {"policy": self.policy, "agent": agent, "average": average}
        parts |= {f"discriminator {number}": adversary for number, adversary in enumerate(adversaries)}

        def update(step: int) -> Metrics:
            metrics = agent.update().figures
            average.update_parameters(self.policy)
            return metrics

        def validate() -> Metrics:
            return {"validation_nll": cast(LstmPolicy, average.module).held_out_nll(self.validation)}

        # Only the default reward aims at real text. Under any other, the policy is meant to move away from it.
        tolerance = math.inf if self.settings.reward else _NATS_TOLERATED
        best = BestWeights(average.module, "validation_nll", validate, tolerance=tolerance)
        phases.run("rl", self.settings.rl_steps, update, parts, best=best, from_start=True)
        self.policy.load_state_dict(average.module.state_dict())
        run.save("policy", self.policy)
        if adversaries:
            run.save("discriminator", adversaries[0].network)

    def envs(self, run: Run, corpus: Corpus) -> GenerateVectorEnv:
        return GenerateVectorEnv(
            tokenizer=run, data=corpus, reward=self.settings.reward_expression(), device=self.device
        )


def _recent_average(average: Tensor, weights: Tensor, count: Tensor | int) -> Tensor:
    """A mean over roughly the last third of the updates. It evens out the swings of adversarial training."""
    return average.lerp(weights, 4 / (count + 4))
