"""Difficulty-controlled simplification (Yanamoto et al. 2022): cross-entropy, then REINFORCE on the level's error."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Self

import torch

from textenv.agents.recipes.base import Training, with_validation
from textenv.agents.recipes.rewriting import (
    PRETRAINED_MODEL,
    TRANSFORMER,
    VALIDATION_REWRITES,
    RewritingRecipe,
    RewritingSettings,
)
from textenv.agents.reinforce import ReinforceSettings
from textenv.backend.seeding import seeded
from textenv.data import GRAMMAR, Corpus, Data, Example, load_pairs
from textenv.data.corpus import references_by_source, spread
from textenv.data.files import PathArgument
from textenv.data.word_list import load_words
from textenv.errors import require
from textenv.metrics import sari
from textenv.metrics.entailment import EntailmentModel
from textenv.runs import Run, RunLike
from textenv.tasks.estimators import Estimator, load_estimator
from textenv.tasks.levels import MAX_DROP, Levels, calibrated
from textenv.tasks.pair_selection import entailed, reworded
from textenv.tasks.pairs import check_scale, default_estimator, levelled
from textenv.tasks.simplification import WORD_REWARD, SimplificationTask

REWARD = "difficulty + 0.05 * entailment(backward=0.3) + 0.15 * sari"
OFFLINE_REWARD = "difficulty + 0.2 * sari"
_REWARD_OF_FORMAT_2 = "difficulty + 0.03 * meaning + 0.02 * sari"
_MAX_COPIED, _MIN_ENTAILMENT, _LEARNING_RATE = 0.4, 0.2, 5e-5
_STEPS_TRIED = (0.5, 1.0, 2.0)
"""Multiples of the mean step that the data's own rewrites take."""


@dataclass(frozen=True, kw_only=True)
class SimplifySettings(RewritingSettings):
    """How a simplifier is trained.

    The default reward is 'difficulty + 0.05 * entailment(backward=0.3) + 0.15 * sari', and '+ 0.02 * word_level' if
    there are words.
    """

    recipe = "simplify"

    relabel: bool = False
    """Take the levels from the estimator even if the data has its own."""
    words: str | None = None
    """A word list on the estimator's scale: 'cefr-j', or a table of word and level. The run keeps it, and avoids the
    words that are above a target."""
    calibration: str | None = None
    """Paragraphs that people rewrote for given levels, such as 'tsar'. A paragraph's target then means the level that
    their rewrites have. Only the validation split is read, or the training split if there is none."""
    facts: bool = True
    """Forbid the trained run to write a number or a name that its source lacks."""
    max_copied: float | None = None
    """Leave out the pairs whose rewrite copies more than this share of its word bigrams, but keep at least 2,000. The
    default is 0.4 with the default model, and 1 with any other."""
    min_entailment: float | None = None
    """Leave out the pairs whose source entails the rewrite with less than this probability. The default is 0.2 with
    the default model, and 0 with any other. Above 0, the trained run also checks its own rewrites by entailment."""
    max_drop: float = MAX_DROP
    """If levels are model-labelled, RL asks for levels from the source's own to this share of the scale below it:
    1.5 levels of CEFR's. With 0 it asks for the references' levels."""
    rl_steps: int = 50
    """REINFORCE updates, at a learning rate of 5e-5 with the default model. With 0, the result is the policy from
    before RL."""
    averaged: bool = True
    """Keep a running average of the weights in RL, and not the last ones."""
    rl: ReinforceSettings = field(
        default_factory=lambda: ReinforceSettings(batch_size=48, samples_per_prompt=4, kl=0.03, length_normalized=True)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("max_copied", "min_entailment", "max_drop"):
            require(0 <= (getattr(self, name) or 0) <= 1, f"{name} is from 0 to 1, not {getattr(self, name)}.")

    @classmethod
    def of(cls, run: Run) -> Self:
        """A run of format 2 trained on all its pairs, at their own levels."""
        settings = super().of(run)
        if "facts" in run.record["settings"]:
            return settings
        reward = settings.reward or (OFFLINE_REWARD if run.source == GRAMMAR else _REWARD_OF_FORMAT_2)
        model = settings.model or (TRANSFORMER if run.source == GRAMMAR else PRETRAINED_MODEL)
        unselected: dict[str, Any] = {"max_copied": 1.0, "min_entailment": 0.0, "max_drop": 0.0}
        return replace(settings, model=model, reward=reward, facts=False, averaged=False, **unselected)

    def with_defaults(self, *, offline: bool) -> Self:
        """With the settings whose defaults depend on the model filled in."""
        default = self.model is None and not offline
        return replace(
            self,
            max_copied=(_MAX_COPIED if default else 1.0) if self.max_copied is None else self.max_copied,
            min_entailment=_MIN_ENTAILMENT * default if self.min_entailment is None else self.min_entailment,
            rl=replace(self.rl, learning_rate=_LEARNING_RATE) if default and self.rl.learning_rate is None else self.rl,
        )

    def reward_expression(self, *, offline: bool) -> str:
        """`reward`, or the default, which needs no download if `offline`."""
        return self.reward or (OFFLINE_REWARD if offline else REWARD) + f" + {WORD_REWARD}" * bool(self.words)


SIMPLIFY_PRESETS = {
    "stable": SimplifySettings(),
    "paper": SimplifySettings(
        model=TRANSFORMER,
        reward="difficulty",
        facts=False,
        max_drop=0.0,
        averaged=False,
        rl_steps=300,
        rl=replace(RewritingSettings().rl, baseline="none", normalize=False, kl=0.0),
    ),
}
"""`paper` is a Transformer from scratch, and the RL loss L_r as printed: the difficulty reward alone, no baseline."""


def train_simplify(
    out: PathArgument,
    data: Data = GRAMMAR,
    settings: SimplifySettings = SIMPLIFY_PRESETS["stable"],
    *,
    estimator: Estimator | RunLike | None = None,
    **keywords: Any,
) -> Run:
    """Train a simplifier on pairs into the run folder `out`. The other keywords are those of `Training`.

    `estimator` is a run of `train_difficulty`, which is copied into this one. The default is the formula.
    """
    with Training(out, **keywords) as training:
        corpus = with_validation(load_pairs(data))
        require(corpus.train, f"{corpus.source} has no training pairs. It is for calibration and evaluation.")
        settings = settings.with_defaults(offline=corpus.source == GRAMMAR)
        goal = _goal(training, settings, corpus, estimator)
        recipe = RewritingRecipe(training, settings, corpus, goal)
        if model_labelled := settings.relabel or corpus.train[0].level is None:
            training.notify(f"The targets are model-labelled, with {goal.describe()} from the estimator.")
        else:
            check_scale(corpus.train, goal.estimator)
        kept = _selected(recipe, settings, recipe.fitting(corpus.train, warn=True)), recipe.fitting(corpus.validation)
        training.announce("Estimating the levels of the sources and the targets")
        train, validation = (levelled(pairs, goal.estimator, relabel=settings.relabel) for pairs in kept)
        if not validation:
            training.note_no_validation()
        validation = validation or train
        goal.step.fill_(typical_step := _mean_drop(recipe, goal, train))
        asked, checked = train, spread(validation, VALIDATION_REWRITES)
        if model_labelled and settings.max_drop:
            with seeded(settings.seed, "targets"):
                asked, checked = (_at_random_levels(goal, pairs, settings.max_drop) for pairs in (asked, checked))
        recipe.set_task(
            SimplificationTask,
            data=Corpus(train, validation),
            sources=[{"source": pair.source, "target": pair.level} for pair in asked],
            goal=goal,
            reward=settings.reward_expression(offline=recipe.offline),
        )
        recipe.dry_run(recipe.demonstrations(train[:2]))
        recipe.open(recipe.requests(validation[:8]))

        def pretrain() -> None:
            recipe.pretrain(train, validation)
            _choose_step(recipe, goal, validation, typical_step)

        recipe.before_rl(pretrain)
        if settings.rl_steps:
            recipe.reinforce(recipe.requests(checked), decay_after=200, averaged=settings.averaged)
            _choose_step(recipe, goal, validation, typical_step)
        recipe.run.save("policy", recipe.policy)
        return recipe.run


def _goal(
    training: Training, settings: SimplifySettings, corpus: Corpus[Example], given: Estimator | RunLike | None
) -> Levels:
    if training.resumed and training.resumed.has("goal"):
        if given is not None:
            training.notify("A resumed run keeps its own copy of the estimator.")
        return Levels(**training.resumed.goal().config)
    estimator = default_estimator(corpus.train) if given is None else load_estimator(given)
    words = load_words(settings.words).levels if settings.words else None
    calibration = None
    if settings.calibration:
        paragraphs = load_pairs(settings.calibration)
        calibration = calibrated(estimator, paragraphs.validation or paragraphs.train)
    rerank = bool(settings.min_entailment)
    return Levels(
        estimator, words=words, calibration=calibration, facts=settings.facts, by_sentence=True, rerank=rerank
    )


def _selected(recipe: RewritingRecipe, settings: SimplifySettings, pairs: list[Example]) -> list[Example]:
    """The pairs that change enough, and keep their meaning."""
    training, least = recipe.training, settings.min_entailment
    changed = kept = reworded(pairs, settings.max_copied or 0.0)
    if least:
        training.announce(f"Checking that {len(changed):,} sources entail their rewrites")
        kept = entailed(changed, EntailmentModel(device=training.device), least)
        require(kept, "No source entails its rewrite. If the text is not English, set min_entailment to 0.")
    if len(kept) < len(pairs):
        training.notify(
            f"Training on {len(kept):,} of {len(pairs):,} pairs: {len(pairs) - len(changed):,} copy too much "
            f"(max_copied), and {len(changed) - len(kept):,} are not entailed by their source (min_entailment)."
        )
    return kept


def _mean_drop(recipe: RewritingRecipe, goal: Levels, pairs: Sequence[Example]) -> float:
    levels = goal.source_levels(recipe.requests(pairs).source_texts).tolist()
    drop = fmean(level - (pair.level or 0) for level, pair in zip(levels, pairs, strict=True))
    require(
        drop > (goal.low - goal.high) / 20,
        "The simple sentences have higher levels than their sources. Are the two columns swapped? If the table has "
        "levels where higher is simpler, negate them.",
    )
    return max(0.0, drop)


def _at_random_levels(goal: Levels, pairs: Sequence[Example], max_drop: float) -> list[Example]:
    """The references' own levels would never ask for a larger step than the data takes."""
    levels = goal.below([pair.source for pair in pairs], max_drop * torch.rand(len(pairs)))
    return [pair._replace(level=level) for pair, level in zip(pairs, levels, strict=True)]


def _choose_step(recipe: RewritingRecipe, goal: Levels, validation: Sequence[Example], typical: float) -> None:
    """Make the default step the one with the best SARI, which is often not the data's typical one."""
    recipe.training.announce("Choosing the default step by validation SARI")
    references = references_by_source(validation)
    sources = spread(list(references), VALIDATION_REWRITES)

    def score(step: float) -> float:
        goal.step.fill_(step)
        outputs = recipe.greedy(recipe.requests([Example("", source) for source in sources])).texts
        return sari(sources, outputs, [references[source] for source in sources])

    scores = {multiple * typical: score(multiple * typical) for multiple in _STEPS_TRIED}
    goal.step.fill_(max(scores, key=scores.__getitem__))
    tried = ", ".join(f"{value:.1f} at {step:.2f}" for step, value in scores.items())
    recipe.training.notify(f"The default step is {goal.step:.2f} levels. Validation SARI is {tried}.")
