"""What the recipes that train a rewriting policy share: cross-entropy on pairs, then REINFORCE."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from textenv.agents.recipes.base import Training
from textenv.agents.recipes.mle import MleSettings, Pretrainer
from textenv.agents.recipes.recipe import PolicySettings, Recipe
from textenv.agents.reinforce import ReinforceSettings
from textenv.backend.seeding import seeded
from textenv.data import GRAMMAR, Corpus, Example
from textenv.data.corpus import spread
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks import Goal
from textenv.policies import GuidedRewriter, Seq2SeqPolicy
from textenv.runs.loading import load_policy
from textenv.tasks.base import checked_length, fitting_length
from textenv.tasks.pairs import demonstrations, fitting, requests, token_counts
from textenv.tasks.rewriting import SLACK
from textenv.tokenization.subwords import SubwordVocabulary

PRETRAINED_MODEL = "facebook/bart-base"
TRANSFORMER, GUIDED_LSTM, LSTM = FROM_SCRATCH = "transformer", "guided-lstm", "lstm"
_LENGTH_WHEN_PRETRAINED = 128
_VALIDATION_PAIRS, VALIDATION_REWRITES = 400, 200


@dataclass(frozen=True, kw_only=True)
class RewritingSettings(PolicySettings):
    """How a rewriting policy is trained."""

    model: str | None = None
    """A Hugging Face encoder-decoder or causal model, by name or folder; or, from scratch, 'transformer', 'guided-lstm'
    or 'lstm'. The default is facebook/bart-base, or 'transformer' on the built-in grammar."""
    width: int = 128
    """Hidden size of a model that is trained from scratch."""
    max_length: int | None = None
    """The most tokens in an output, with its end token. A source has fewer. The default fits the data, and is at least
    128 for a pre-trained model. Longer examples are left out."""
    mle: MleSettings = field(default_factory=lambda: MleSettings(batch_size=32))
    rl: ReinforceSettings = field(
        default_factory=lambda: ReinforceSettings(batch_size=32, samples_per_prompt=8, kl=0.03, length_normalized=True)
    )

    def __post_init__(self) -> None:
        self.at_least(rl_steps=0, width=1)
        meant = (self.model or "").lower().replace("_", "-")
        require(meant not in FROM_SCRATCH or meant == self.model, f"Write the model {self.model} as {meant}.")


class RewritingRecipe(Recipe):
    """A `Recipe` that builds a rewriting policy for `goal`, and turns examples into its episodes.

    `lstm` is the class of the two LSTM models.

    Attributes:
        offline: Whether the defaults must do without downloads, as they do on the built-in grammar.
    """

    def __init__(
        self,
        training: Training,
        settings: RewritingSettings,
        corpus: Corpus[Example],
        goal: Goal,
        lstm: type[GuidedRewriter] = GuidedRewriter,
    ) -> None:
        self.goal, self.offline = goal, corpus.source == GRAMMAR
        model = settings.model or (TRANSFORMER if self.offline else PRETRAINED_MODEL)
        training.announce(f"Preparing the model {model} and its vocabulary")
        policy = None if model in FROM_SCRATCH else load_policy(model, goal)
        require(
            not policy or policy.goal is goal, f"{model} is a run. Give a Hugging Face model, or one of {FROM_SCRATCH}."
        )
        if policy:
            vocabulary = policy.vocabulary
        elif training.resumed:
            vocabulary = training.resumed.vocabulary
        else:
            vocabulary = SubwordVocabulary.build(text for e in corpus.train for text in (e.text, e.source))
        fits = fitting_length(token_counts(vocabulary, spread(corpus.train, 20_000)), SLACK)
        fits = min(max(fits, _LENGTH_WHEN_PRETRAINED), policy.window) if policy else fits
        length = checked_length(fits if settings.max_length is None else settings.max_length)
        with seeded(settings.seed, "weights"):
            if model == TRANSFORMER:
                policy = Seq2SeqPolicy.from_scratch(vocabulary, goal, length, settings.width)
            policy = policy or lstm(vocabulary, goal, settings.width, guided=model == GUIDED_LSTM)
        super().__init__(training, settings, corpus, policy, length)
        self._mle = settings.mle
        policy.check_episodes(self.requests([]))

    def fitting(self, examples: Sequence[Example], *, warn: bool = False) -> list[Example]:
        """The examples that fit `max_length`. `warn` reports those left out, and unknown tokens."""
        self.training.announce(f"Tokenizing {len(examples):,} examples")
        kept = fitting(self.vocabulary, examples, self.max_length)
        if warn:
            self.vocabulary.warn_of_unknown(text for e in spread(kept, 20_000) for text in (e.text, e.source))
            self.training.count_left_out(len(examples), len(kept), self.max_length)
        return kept

    def requests(self, pairs: Sequence[Example]) -> Episodes:
        return requests(self.vocabulary, self.goal, pairs, self.max_length)

    def demonstrations(self, pairs: Sequence[Example]) -> Episodes:
        return demonstrations(self.vocabulary, self.goal, pairs, self.max_length)

    def pretrain(self, train: Sequence[Example], validation: Sequence[Example]) -> None:
        """Train with cross-entropy on pairs (the paper's L_c), and keep the weights that are best on `validation`."""
        real, held_out = self.demonstrations(train), self.demonstrations(spread(validation, _VALIDATION_PAIRS))
        Pretrainer(self.policy, real, self._mle, self.settings.seed).run(self.phases, held_out)
