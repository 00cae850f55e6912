"""Simplification: rewrite a source at a target reading level."""

from typing import Any

from textenv.data import Example, load_pairs
from textenv.policies import Policy
from textenv.runs import RunLike
from textenv.tasks.estimators import Estimator, load_estimator
from textenv.tasks.evaluation.base import Evaluation, Report
from textenv.tasks.evaluation.simplification import evaluate_simplification
from textenv.tasks.levels import Levels
from textenv.tasks.pairs import check_scale, default_estimator, levelled
from textenv.tasks.rewriting import RewritingTask


class SimplificationTask(RewritingTask):
    """The task of `Simplify-v0`. It takes the keywords of `RewritingTask`, and these.

    Args:
        estimator: What gives a text its level. The default is the `tokenizer` run's, or else the formula.
        relabel: Take the targets from the estimator even if the data has levels. The default is as the run did.
    """

    load_data = staticmethod(load_pairs)
    default_reward = "difficulty + 0.2 * content"
    goal_type = Levels
    goal: Levels

    def __init__(
        self, *, estimator: Estimator | RunLike | None = None, relabel: bool | None = None, **keywords: Any
    ) -> None:
        if estimator is not None:
            keywords["goal"] = _levels_of(load_estimator(estimator))
        super().__init__(**keywords)
        self.relabel = bool(self.run and self.run.relabels) if relabel is None else relabel

    def default_goal(self) -> Levels:
        return _levels_of(default_estimator(self.corpus.train))

    def with_targets(self, examples: list[Example]) -> list[Example]:
        if not self.relabel:
            check_scale(self.corpus.train, self.goal.estimator)
        return levelled(examples, self.goal.estimator, relabel=self.relabel)

    def steering_reward(self, policy: Policy) -> str:
        return "difficulty" if self.offline else "difficulty + 0.03 * meaning"

    def evaluate(self, evaluation: Evaluation) -> Report:
        return evaluate_simplification(self, evaluation, self.goal.estimator, relabel=self.relabel)

    def reward_context(self) -> dict[str, Any]:
        return super().reward_context() | {"estimator": self.goal.estimator, "words": self.goal.words}


def _levels_of(estimator: Estimator) -> Levels:
    return Levels(estimator, step=(estimator.high - estimator.low) / 5)
