"""chrF (Popović 2015) against each example's own references."""

from textenv.rewards.references import ReferenceReward


class Chrf(ReferenceReward):
    """sacreBLEU's sentence chrF, from 0 to 1. A `word_order` of 2 gives chrF++."""

    def __init__(self, column: str | None = None, word_order: int = 0) -> None:
        from sacrebleu import CHRF

        super().__init__(column)
        self._scorer = CHRF(word_order=word_order)

    def compare(self, completion: str, references: list[str]) -> float:
        return self._scorer.sentence_score(completion, references).score / 100
