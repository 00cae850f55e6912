"""What the recipes that train a rewriting policy share: cross-entropy on pairs, then REINFORCE."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from textenv.agents.recipes.base import RecipeSettings, Training
from textenv.agents.recipes.mle import MleSettings, Pretrainer
from textenv.agents.recipes.phases import BestWeights, Phases
from textenv.agents.reinforce import Reinforce, ReinforceSettings
from textenv.backend import distributed
from textenv.backend.seeding import derive_seed, seeded
from textenv.data import GRAMMAR, Corpus, Example
from textenv.data.corpus import spread
from textenv.envs.vector import TextVectorEnv
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.metrics.intervals import Metrics
from textenv.networks import Goal
from textenv.plugins import Reward
from textenv.policies import GuidedRewriter, Policy, Seq2SeqPolicy
from textenv.policies.decoding import complete
from textenv.runs import Run
from textenv.runs.loading import load_policy
from textenv.tasks.base import checked_length, fitting_length
from textenv.tasks.pairs import demonstrations, fitting, requests, token_counts
from textenv.tasks.rewriting import SLACK
from textenv.tokenization.subwords import SubwordVocabulary
from textenv.tokenization.vocabulary import Vocabulary

PRETRAINED_MODEL = "facebook/bart-base"
TRANSFORMER, GUIDED_LSTM, LSTM = FROM_SCRATCH = "transformer", "guided-lstm", "lstm"
_LENGTH_WHEN_PRETRAINED = 128
_VALIDATION_PAIRS, _VALIDATION_REWRITES = 400, 200


@dataclass(frozen=True, kw_only=True)
class RewritingSettings(RecipeSettings):
    """How a rewriting policy is trained."""

    model: str | None = None
    """A Hugging Face encoder-decoder or causal model, by name or folder; or, from nothing, 'transformer', 'guided-lstm'
    or 'lstm'. The default is facebook/bart-base, or 'transformer' on the built-in grammar."""
    reward: str | None = None
    """A reward expression."""
    rl_steps: int = 300
    """REINFORCE updates. With 0, the result is the policy from before RL."""
    width: int = 128
    """Of a model that starts from nothing."""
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


class Rewriter:
    """A policy for `goal`, its run, and the phases that take it through that.

    Attributes:
        offline: Whether the defaults must do without downloads, as they do on the built-in grammar.
    """

    def __init__(self, training: Training, settings: RewritingSettings, corpus: Corpus[Example], goal: Goal) -> None:
        self.training, self.settings, self.corpus, self.goal = training, settings, corpus, goal
        self.offline = corpus.source == GRAMMAR
        model = settings.model or (TRANSFORMER if self.offline else PRETRAINED_MODEL)
        training.announce(f"Preparing the model {model} and its vocabulary")
        policy = None if model in FROM_SCRATCH else load_policy(model, goal)
        require(
            not policy or policy.goal is goal, f"{model} is a run. Give a Hugging Face model, or one of {FROM_SCRATCH}."
        )
        self.vocabulary = policy.vocabulary if policy else self._learned_vocabulary()
        fits = fitting_length(token_counts(self.vocabulary, spread(corpus.train, 20_000)), SLACK)
        fits = min(max(fits, _LENGTH_WHEN_PRETRAINED), policy.window) if policy else fits
        self.max_length = checked_length(fits if settings.max_length is None else settings.max_length)
        with seeded(settings.seed, "weights"):
            self.policy = (policy or self._from_scratch(model)).to(training.device).eval()
        self.policy.check_episodes(self.requests([]))

    def open(self, shown: Sequence[Example]) -> None:
        """Start or resume the run. Progress reports show rewrites of the first of `shown`."""
        training, start = self.training, self.requests(shown[:8])
        self.run: Run = training.open(self.settings, self.corpus, self.policy, self.vocabulary, self.max_length)
        if not all(distributed.gathered(self.run.has("goal"))):
            self.run.save("goal", self.goal)
        self.policy.precision = training.precision
        self.phases = Phases(
            self.run, training.report, training.notify, lambda n: self.rewrite(start[:n]).texts, training.announce
        )

    def fitting(self, examples: Sequence[Example], *, aloud: bool = False) -> list[Example]:
        self.training.announce(f"Tokenizing {len(examples):,} examples")
        kept = fitting(self.vocabulary, examples, self.max_length)
        if aloud:
            self.vocabulary.warn_of_unknown(text for e in spread(kept, 20_000) for text in (e.text, e.source))
            self.training.count_left_out(len(examples), len(kept), self.max_length)
        return kept

    def requests(self, pairs: Sequence[Example]) -> Episodes:
        return requests(self.vocabulary, self.goal, pairs, self.max_length)

    def rewrite(self, start: Episodes) -> Episodes:
        return complete(self.policy, start, temperature=0)

    def pretrain(self, train: Sequence[Example], validation: Sequence[Example]) -> None:
        """L_c. The policy ends with the weights that were best on `validation`."""
        real, held_out = (
            demonstrations(self.vocabulary, self.goal, pairs, self.max_length)
            for pairs in (train, spread(validation, _VALIDATION_PAIRS))
        )
        Pretrainer(self.policy, real, self.settings.mle, self.settings.seed).run(self.phases, held_out)

    def before_rl(self, work: Callable[[], None], phase: str = "mle") -> None:
        """Do `work` and save the policy, or take up the policy from when that was done."""

        def work_and_save() -> None:
            work()
            self.run.save("policy", self.policy)
            self.run.save("pretrained", self.policy)

        if not self.phases.once(phase, work_and_save):
            self.policy.load_state_dict(self.run.policy("pretrained").state_dict())

    def reinforce(
        self, envs: TextVectorEnv, validation: Sequence[Example], judge: Reward, settle_after: float = math.inf
    ) -> None:
        """L_r. The policy ends with the weights whose greedy rewrites of `validation` earned most from `judge`.

        After `settle_after` updates the learning rate is a quarter, which damps the swings of small batches.
        """
        settings, start = self.settings, self.requests(spread(validation, _VALIDATION_REWRITES))
        seed = derive_seed(settings.seed, "rl")
        agent = Reinforce(envs, self.policy, settings=settings.rl, seed=seed, device=self.training.device)

        def update(step: int) -> Metrics:
            agent.scale_learning_rate(1 if step < settle_after else 0.25)
            return agent.update().figures

        def validate() -> Metrics:
            scores = judge.score(self.rewrite(start))
            terms = {f"validation_reward/{name}": total.mean().item() for name, total in scores.terms.items()}
            return {"validation_reward": scores.total.mean().item(), **terms}

        best = BestWeights(self.policy, "validation_reward", validate, highest=True)
        self.phases.run(
            "rl",
            settings.rl_steps,
            update,
            {"policy": self.policy, "agent": agent},
            best=best,
            from_start=True,
            spacing=0.25 if self.policy.pretrained else 1,
        )

    def _learned_vocabulary(self) -> Vocabulary:
        if self.training.resumed:
            return self.training.resumed.vocabulary
        return SubwordVocabulary.build(text for e in self.corpus.train for text in (e.text, e.source))

    def _from_scratch(self, model: str) -> Policy:
        if model == TRANSFORMER:
            return Seq2SeqPolicy.from_scratch(self.vocabulary, self.goal, self.max_length, self.settings.width)
        return GuidedRewriter(self.vocabulary, self.goal, self.settings.width, guided=model == GUIDED_LSTM)
