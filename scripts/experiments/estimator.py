"""Checks of a difficulty estimator on text that it never saw: `python estimator.py RUN`."""

import tyro
from nltk.tokenize import NLTKWordTokenizer

from textenv.data import load_levels, load_pairs
from textenv.data.corpus import spread
from textenv.metrics import level_errors
from textenv.tasks.estimators import load_estimator


def check(run: str, /, data: str = "onestop", pairs: int = 1000) -> None:
    """Print its error on each part of CEFR-SP, how often it orders people's pairs rightly, and what tokenising does."""
    corpus, estimator = load_pairs(data), load_estimator(run)
    wiki, both = load_levels("cefr-sp").test, load_levels("cefr-sp-full").test
    for name, rated in {"Wiki-Auto": wiki, "SCoRE": both[len(wiki) :]}.items():
        errors = level_errors(estimator.levels([each.text for each in rated]), [each.level or 0 for each in rated])
        print(f"{name}, {len(rated):,} test sentences: RMSE {errors['rmse']:.3f}, r {errors['correlation']:.3f}.")
    chosen = spread(corpus.train + corpus.validation + corpus.test, pairs)
    sources = [pair.source for pair in chosen]
    hard, simple = estimator.levels(sources), estimator.levels([pair.text for pair in chosen])
    tokenised = estimator.levels([" ".join(NLTKWordTokenizer().tokenize(text)) for text in sources])
    print(f"The simpler sentence has the lower level in {(simple < hard).float().mean():.1%} of {len(chosen):,} pairs.")
    print(f"Tokenising moves a level by {(tokenised - hard).abs().mean():.4f} on average.")


if __name__ == "__main__":
    tyro.cli(check)
