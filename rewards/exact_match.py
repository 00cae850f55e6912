"""A reward for the right answer."""

import re

from textenv.errors import InputError
from textenv.rewards.references import ReferenceReward


class ExactMatch(ReferenceReward):
    """1 if the completion is one of its example's references, apart from letter case and spacing, and otherwise 0.

    With a regular expression as `pattern`, the answer is its last match in the completion, or that match's group.
    """

    name = "exact_match"

    def __init__(self, column: str | None = None, pattern: str | None = None) -> None:
        super().__init__(column)
        try:
            self._pattern = re.compile(pattern or ".*\\S", re.DOTALL)
        except re.error as error:
            raise InputError(f"The pattern {pattern!r} is not a regular expression: {error}.") from None

    def compare(self, completion: str, references: list[str]) -> float:
        answers = [match[match.lastindex or 0] for match in self._pattern.finditer(completion)]
        return float(
            bool(answers) and answers[-1].casefold().split() in [each.casefold().split() for each in references]
        )
