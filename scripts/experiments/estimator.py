"""Two checks of a difficulty estimator on text that it never saw: `python estimator.py RUN`."""

import tyro
from nltk.tokenize import NLTKWordTokenizer

from textenv.data import load_pairs
from textenv.data.corpus import spread
from textenv.tasks.estimators import load_estimator


def check(run: str, /, data: str = "onestop", pairs: int = 2000) -> None:
    """Print how often it orders human-written pairs rightly, and how much tokenising a sentence moves its level."""
    corpus, estimator = load_pairs(data), load_estimator(run)
    chosen = spread(corpus.train + corpus.validation + corpus.test, pairs)
    sources = [pair.source for pair in chosen]
    hard, simple = estimator.levels(sources), estimator.levels([pair.text for pair in chosen])
    tokenised = estimator.levels([" ".join(NLTKWordTokenizer().tokenize(text)) for text in sources])
    print(f"The simpler sentence has the lower level in {(simple < hard).float().mean():.1%} of {len(chosen):,} pairs.")
    print(f"Tokenising moves a level by {(tokenised - hard).abs().mean():.4f} on average.")


if __name__ == "__main__":
    tyro.cli(check)
