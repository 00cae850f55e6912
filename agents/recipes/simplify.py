"""Difficulty-controlled simplification (Yanamoto et al. 2022): cross-entropy, then REINFORCE on the level's error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from textenv.agents.recipes.base import Training, with_validation
from textenv.agents.recipes.rewriting import TRANSFORMER, VALIDATION_REWRITES, RewritingRecipe, RewritingSettings
from textenv.data import GRAMMAR, Corpus, Data, Example, load_pairs
from textenv.data.corpus import references_by_source, spread
from textenv.data.files import PathArgument
from textenv.errors import require
from textenv.metrics import sari
from textenv.runs import Run, RunLike
from textenv.tasks import SimplificationTask
from textenv.tasks.estimators import Estimator, load_estimator
from textenv.tasks.levels import Levels
from textenv.tasks.pairs import check_scale, default_estimator, levelled

REWARD_WITHOUT_REFERENCES = "difficulty + 0.03 * meaning"
REWARD, OFFLINE_REWARD = f"{REWARD_WITHOUT_REFERENCES} + 0.02 * sari", "difficulty + 0.2 * sari"
_STEPS_TRIED = (1.0, 2.0, 3.0)
"""Multiples of the mean step that the data's own rewrites take."""
_VALIDATION_SOURCES = 200


@dataclass(frozen=True, kw_only=True)
class SimplifySettings(RewritingSettings):
    """How a simplifier is trained. The default reward is 'difficulty + 0.03 * meaning + 0.02 * sari'."""

    recipe = "simplify"

    relabel: bool = False
    """Take the levels from the estimator even if the data has its own."""

    def reward_expression(self, *, offline: bool) -> str:
        """`reward`, or the default, which needs no download if `offline`."""
        return self.reward or (OFFLINE_REWARD if offline else REWARD)


SIMPLIFY_PRESETS = {
    "stable": SimplifySettings(),
    "paper": SimplifySettings(
        model=TRANSFORMER,
        reward="difficulty",
        rl=replace(SimplifySettings().rl, baseline="none", normalize=False, kl=0.0),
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
        if training.resumed and training.resumed.has("goal"):
            if estimator is not None:
                training.notify("A resumed run keeps its own copy of the estimator.")
            estimator = training.resumed.estimator()
        goal = Levels(default_estimator(corpus.train) if estimator is None else load_estimator(estimator))
        recipe = RewritingRecipe(training, settings, corpus, goal)
        if settings.relabel or corpus.train[0].level is None:
            training.notify(f"The targets are model-labelled, with {goal.describe()} from the estimator.")
        else:
            check_scale(corpus.train, goal.estimator)
        kept = recipe.fitting(corpus.train, warn=True), recipe.fitting(corpus.validation)
        training.announce("Estimating the levels of the sources and the targets")
        train, validation = (levelled(pairs, goal.estimator, relabel=settings.relabel) for pairs in kept)
        if not validation:
            training.note_no_validation()
        validation = validation or train
        sources = recipe.requests([*train, *validation]).source_texts
        levels = goal.source_levels(sources).tolist()
        drop = fmean(level - (pair.level or 0) for level, pair in zip(levels, train, strict=False))
        require(
            drop > (goal.low - goal.high) / 20,
            "The simple sentences have higher levels than their sources. Are the two columns swapped? If the table has "
            "levels where higher is simpler, negate them.",
        )
        goal.step.fill_(typical_step := max(0.0, drop))
        expression = settings.reward_expression(offline=recipe.offline)
        recipe.set_task(SimplificationTask, data=Corpus(train, validation), goal=goal, reward=expression)

        def pretrain() -> None:
            recipe.pretrain(train, validation)
            _choose_step(recipe, goal, validation, typical_step)

        recipe.dry_run(recipe.demonstrations(train[:2]))
        recipe.open(recipe.requests(validation[:8]))
        recipe.before_rl(pretrain)
        if settings.rl_steps:
            recipe.reinforce(recipe.requests(spread(validation, VALIDATION_REWRITES)), decay_after=200)
            _choose_step(recipe, goal, validation, typical_step)
        recipe.run.save("policy", recipe.policy)
        return recipe.run


def _choose_step(recipe: RewritingRecipe, goal: Levels, validation: Sequence[Example], typical: float) -> None:
    """Make the default step the one with the best SARI. Asked for the typical one, a policy edits less than people."""
    recipe.training.announce("Choosing the default step by validation SARI")
    references = references_by_source(validation)
    sources = spread(list(references), _VALIDATION_SOURCES)

    def score(step: float) -> float:
        goal.step.fill_(step)
        outputs = recipe.greedy(recipe.requests([Example("", source) for source in sources])).texts
        return sari(sources, outputs, [references[source] for source in sources])

    scores = {multiple * typical: score(multiple * typical) for multiple in _STEPS_TRIED}
    goal.step.fill_(max(scores, key=scores.__getitem__))
    tried = ", ".join(f"{value:.1f} at {step:.2f}" for step, value in scores.items())
    recipe.training.notify(f"The default step is {goal.step:.2f} levels. Validation SARI is {tried}.")
