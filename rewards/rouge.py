"""ROUGE (Lin 2004) against each example's own references."""

from textenv.data.markers import WORD
from textenv.errors import require
from textenv.rewards.references import ReferenceReward

_KINDS = ("rouge1", "rouge2", "rougeL")


class Rouge(ReferenceReward):
    """The F1 of `kind`, from 0 to 1, against the closest reference, by `rouge-score`. Words of any script count."""

    def __init__(self, column: str | None = None, kind: str = "rougeL") -> None:
        from rouge_score.rouge_scorer import RougeScorer

        super().__init__(column)
        require(kind in _KINDS, f"kind is one of {', '.join(_KINDS)}, not {kind!r}.")
        self.kind, self._scorer = kind, RougeScorer([kind], tokenizer=_Words())

    def compare(self, completion: str, references: list[str]) -> float:
        return self._scorer.score_multi(references, completion)[self.kind].fmeasure


class _Words:
    """The library's own tokenizer keeps only a to z and digits."""

    def tokenize(self, text: str) -> list[str]:
        return [word for word in WORD.findall(text.lower().replace("'", " ")) if any(map(str.isalnum, word))]
