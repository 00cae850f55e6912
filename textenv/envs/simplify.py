"""`textenv/Simplify-v0`."""

from typing import Any

from textenv.data import load_pairs
from textenv.envs.single import TextEnv
from textenv.envs.vector import TextVectorEnv
from textenv.runs import RunLike
from textenv.tasks.base import Task
from textenv.tasks.estimators import Estimator, load_estimator
from textenv.tasks.levels import Levels
from textenv.tasks.pairs import check_scale, default_estimator, levelled
from textenv.tasks.rewriting import Rewriting


def simplification_task(
    *, estimator: Estimator | RunLike | None = None, relabel: bool | None = None, **keywords: Any
) -> Task:
    """Settle an env's keywords, which are these and those of `Rewriting`.

    Args:
        estimator: What gives a text its level. The default is the `tokenizer` run's, or else the formula.
        relabel: Take the targets from the estimator even if the data has levels. The default is as the run did.
    """
    env = Rewriting(**keywords)
    relabel = bool(env.run and env.run.relabels) if relabel is None else relabel
    corpus = env.corpus(load_pairs)
    if estimator is None and isinstance(env.saved_goal, Levels):
        goal = env.saved_goal
    else:
        chosen = default_estimator(corpus.train) if estimator is None else load_estimator(estimator)
        goal = Levels(chosen, step=(chosen.high - chosen.low) / 5)
    if not relabel:
        check_scale(corpus.train, goal.estimator)
    pairs = levelled(corpus.split(env.split) if corpus.train else [], goal.estimator, relabel=relabel)
    return env.task(corpus, pairs, goal, "difficulty + 0.2 * content", estimator=goal.estimator)


class SimplifyEnv(TextEnv):
    """Rewrite a source at a target difficulty, one token a step (Yanamoto et al. 2022).

    ## Action space
    That of `Generate-v0`: a token id.

    ## Observation space
    A `Dict` of `output` and `source`, each `max_length` token ids with padding, and `target`, the (1,) level.

    ## Rewards
    By default, at the last step, `DifficultyError` and a fifth of the n-gram overlap with the source.

    ## Start
    From `reset(options={"source": ..., "target": ...})`, or else from a pair of the data, at its simpler side's level.
    With a source alone, the target is a step below its level.

    ## End
    As in `Generate-v0`.

    ## Arguments
    `render_mode`, and those of `simplification_task`.
    """

    make_task = staticmethod(simplification_task)


class SimplifyVectorEnv(TextVectorEnv):
    """`SimplifyEnv`, natively batched."""

    make_task = staticmethod(simplification_task)
