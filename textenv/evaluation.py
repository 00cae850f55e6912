"""One set of measures for any pile of generated text."""

from collections.abc import Sequence
from statistics import fmean

from textenv.data import GRAMMAR, Corpus
from textenv.data.grammar import is_valid
from textenv.decoding import generate
from textenv.episodes import Episodes
from textenv.metrics import References, copy_shares, distinct, tokenize
from textenv.networks import Policy
from textenv.seeding import seeded

ORDERS = (2, 3, 4, 5)


class Evaluator:
    """Measures texts against one held-out split of a corpus.

    BLEU rises and falls with the number of references, and self-BLEU and distinct-n with the number of texts. Compare
    them only at equal counts.
    """

    def __init__(self, corpus: Corpus, split: str) -> None:
        self.corpus, self.split, self.held_out = corpus, split, corpus.split(split)
        self._references = References(tokenize(self.held_out), max(ORDERS))

    @property
    def description(self) -> str:
        name = "The built-in grammar (synthetic)" if self.corpus.source == GRAMMAR else self.corpus.source
        return f"{name}, against {len(self.held_out):,} {self.split} sentences"

    def measure(self, texts: Sequence[str]) -> dict[str, float]:
        words = tokenize(texts)
        quality, likeness = self._references.bleu(words).mean(0), References(words, max(ORDERS)).self_bleu().mean(0)
        figures: dict[str, float] = {"texts": len(texts)}
        if self.corpus.source == GRAMMAR:
            figures["valid"] = fmean(map(is_valid, texts))
        figures |= {f"bleu_{n}": float(quality[n - 1]) for n in ORDERS}
        figures |= {f"self_bleu_{n}": float(likeness[n - 1]) for n in ORDERS}
        figures |= {f"distinct_{n}": distinct(words, n) for n in (1, 2, 3)}
        figures["length"] = fmean(map(len, words))
        figures["copies"], figures["near_copies"] = copy_shares(texts, self.corpus.train)
        return figures

    def real(self, count: int) -> dict[str, float]:
        """The measures of the first `count` training sentences, less those that say that they are copies."""
        texts = self.corpus.train[:count]
        figures = self.measure(texts) if len(texts) > 1 else {}
        return {name: value for name, value in figures.items() if not name.endswith("copies")}

    def likelihood(self, policy: Policy, max_length: int) -> dict[str, float]:
        """Held-out nats for each token (a bound, with a latent), and the share of tokens that it could not score."""
        real = Episodes.from_texts(policy.vocabulary, self.held_out, max_length).to(policy.device)
        if not len(real):
            return {}
        return {"nll": policy.held_out_nll(real), "unknown": 1 - float(policy.scored(real).sum() / real.lengths.sum())}


def samples(policy: Policy, count: int, max_length: int, temperature: float = 1.0, seed: int = 0) -> list[str]:
    with seeded(seed):
        return generate(policy, [""] * count, max_length, temperature=temperature).texts
