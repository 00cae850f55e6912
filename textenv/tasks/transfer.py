"""Style transfer: rewrite a source in a target style."""

from typing import Any

from textenv.data import Example, load_styles
from textenv.data.examples import style_names
from textenv.errors import require
from textenv.policies import Policy
from textenv.tasks.evaluation.base import Evaluation, Report
from textenv.tasks.evaluation.transfer import evaluate_transfer
from textenv.tasks.pairs import in_other_styles
from textenv.tasks.rewriting import RewritingTask
from textenv.tasks.styles import Styles


class TransferTask(RewritingTask):
    """The task of `Transfer-v0`. It takes the keywords of `RewritingTask`."""

    load_data = staticmethod(load_styles)
    default_reward = "style * content"
    goal_type = Styles

    def default_goal(self) -> Styles:
        names = style_names(self.corpus.train)
        require(names, "Transfer-v0 needs styles. Give it data=, or a run of `textenv train transfer` as tokenizer=.")
        return Styles(names)

    def with_targets(self, examples: list[Example]) -> list[Example]:
        return in_other_styles(examples, self.goal.names)

    def steering_reward(self, policy: Policy) -> str:
        return self.default_reward if self.offline else "style * content + 0.05 * fluency"

    def evaluate(self, evaluation: Evaluation) -> Report:
        return evaluate_transfer(self, evaluation)

    def reward_context(self) -> dict[str, Any]:
        return super().reward_context() | {"examples": self.corpus.train or None}
