"""Simplification: rewrite a source at a target reading level."""

from functools import cached_property
from typing import Any

from textenv.data import Example, load_pairs
from textenv.data.sentences import split_sentences
from textenv.errors import require
from textenv.policies import Policy
from textenv.runs import RunLike
from textenv.tasks.base import Rewrite
from textenv.tasks.estimators import Estimator, load_estimator
from textenv.tasks.evaluation.base import Evaluation, Report
from textenv.tasks.evaluation.paragraphs import are_paragraphs, evaluate_paragraphs
from textenv.tasks.evaluation.simplification import evaluate_simplification
from textenv.tasks.levels import Levels
from textenv.tasks.pairs import check_scale, default_estimator, levelled
from textenv.tasks.paragraphs import ParagraphSimplifier
from textenv.tasks.rewriting import RewritingTask

WORD_REWARD = "0.02 * word_level"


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
        terms = ["difficulty", "" if self.offline else "0.03 * meaning", self.goal.constraint]
        return " + ".join(filter(None, [*terms, WORD_REWARD if self.goal.words else ""]))

    def parts(self, text: str) -> list[str]:
        return [sentence.strip() for sentence in split_sentences(text)] if self.goal.by_sentence else [text]

    def rewrite(self, agent: Any, texts: list[str], targets: list[Any], temperature: float | None) -> list[Rewrite]:
        goal = self.goal
        for text in texts:
            require(isinstance(text, str) and text.strip(), f"A source is a sentence or a paragraph, not {text!r:.60}.")
        levels = [None if target is None else goal.checked(target) for target in targets]
        if goal.by_sentence:
            outputs = self._simplifier(agent, texts, levels, temperature)
        else:
            outputs = agent.generate(source=texts, target=levels, temperature=temperature)
        reached = map(goal.paragraph_target, goal.estimator.levels(outputs).tolist())
        margin = (goal.high - goal.low) / 10
        return [
            Rewrite(text, level)
            if target is None
            else Rewrite(text, level, level > target + margin, goal.hard_words(text, target))
            for text, level, target in zip(outputs, reached, levels, strict=True)
        ]

    @cached_property
    def _simplifier(self) -> ParagraphSimplifier:
        return ParagraphSimplifier(self.goal, self.make_reward)

    def evaluate(self, evaluation: Evaluation) -> Report:
        self.goal.estimator.to(evaluation.device)
        if are_paragraphs(evaluation.corpus.split(evaluation.split)):
            return evaluate_paragraphs(evaluation, self.goal)
        return evaluate_simplification(self, evaluation, self.goal, relabel=self.relabel)

    def reward_context(self) -> dict[str, Any]:
        return super().reward_context() | {"estimator": self.goal.estimator, "words": self.goal.words}


def _levels_of(estimator: Estimator) -> Levels:
    return Levels(estimator, step=(estimator.high - estimator.low) / 5)
