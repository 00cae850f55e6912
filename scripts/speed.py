"""`textenv speed`."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from statistics import fmean, median

import torch
import tyro
from rich import box
from rich.console import Console
from rich.table import Table
from torch import nn

from textenv import metrics
from textenv.data import load_corpus
from textenv.decoding import generate
from textenv.devices import resolve_device
from textenv.networks import LstmPolicy
from textenv.scripts.display import notify
from textenv.vocabulary import WordVocabulary

_WIDTH, _WORDS, _LENGTH = 256, 5000, 20


@dataclass(frozen=True)
class Race:
    """One job done two ways. Each way returns how many units of work it did."""

    job: str
    unit: str
    ours: Callable[[], int]
    peer_name: str
    peer: Callable[[], int]

    def rates(self, repeats: int) -> tuple[float, float]:
        """Our units a second and the peer's: medians of runs that take turns, after one each to warm up."""
        rounds = [(_rate(self.ours), _rate(self.peer)) for _ in range(repeats + 1)][1:]
        return median(ours for ours, _ in rounds), median(peer for _, peer in rounds)


def speed(data: str = "coco", sentences: int = 10_000, repeats: int = 3, device: str = "auto") -> None:
    """Time textenv and a peer on the same jobs. Run it on a quiet machine.

    Args:
        data: The text for BLEU: its training sentences against its test sentences.
        sentences: How many of each, and a bound on how many are sampled.
        repeats: Timed runs of each job.
        device: For sampling. 'auto' is CUDA when there is one.
    """
    table = Table("Job", "textenv", "Peer", "Its rate", "Ratio", box=box.SIMPLE_HEAD)
    for race in [*sampling_races(resolve_device(device), sentences), *bleu_races(data, sentences)]:
        notify(f"Timing: {race.job}")
        ours, peer = race.rates(repeats)
        table.add_row(race.job, f"{ours:,.0f} {race.unit}/s", race.peer_name, f"{peer:,.0f}", f"{ours / peer:.1f}×")
    Console().print(table)


def sampling_races(device: torch.device, sentences: int) -> Iterator[Race]:
    """The end token is ruled out, so that neither side gains by dropping finished rows."""
    vocabulary = WordVocabulary([f"w{index}" for index in range(_WORDS - 3)])
    policy = LstmPolicy(vocabulary, _WIDTH).to(device).eval()
    policy.bias.data[vocabulary.eos_id] = -torch.inf
    embedding, output = nn.Embedding(_WORDS, _WIDTH, device=device), nn.Linear(_WIDTH, _WORDS, device=device)
    lstm = nn.LSTM(_WIDTH, _WIDTH, batch_first=True, device=device)

    @torch.no_grad()
    def usual_loop() -> int:
        written = 0
        for _ in range(max(1, min(sentences, 512) // 64)):
            tokens, state, columns = torch.ones(64, 1, dtype=torch.long, device=device), None, []
            for _ in range(_LENGTH):
                hidden, state = lstm(embedding(tokens), state)
                tokens = torch.multinomial(output(hidden[:, 0]).softmax(-1), 1)
                columns.append(tokens)
            written += torch.cat(columns, dim=1).cpu().numel()
        return written

    def ours() -> int:
        return int(generate(policy, [""] * min(sentences, 4096), _LENGTH).lengths.sum())

    yield Race("Sampling an LSTM", "tokens", ours, "multinomial, 64 rows", usual_loop)


def bleu_races(data: str, sentences: int) -> Iterator[Race]:
    if not find_spec("fast_bleu"):
        notify("The BLEU rows need their peer: pip install fast-bleu")
        return
    import fast_bleu

    corpus, weights = load_corpus(data), {4: (0.25,) * 4}
    hypotheses = metrics.tokenize((corpus.train + corpus.validation)[:sentences])
    references = metrics.tokenize(corpus.split("test")[:sentences])

    def race(job: str, ours: Callable[[], float], peer: Callable[[], dict[int, list[float]]]) -> Race:
        notify(f"{job}: textenv gives {ours():.6f} and fast-bleu {fmean(peer()[4]):.6f}")

        def counted(score: Callable[[], object]) -> Callable[[], int]:
            return lambda: (score(), len(hypotheses))[1]

        return Race(job, "texts", counted(ours), "fast-bleu", counted(peer))

    yield race(
        "BLEU-4",
        lambda: metrics.bleu(hypotheses, references),
        lambda: fast_bleu.BLEU(references, weights).get_score(hypotheses),
    )
    yield race(
        "Self-BLEU-4",
        lambda: metrics.self_bleu(hypotheses),
        lambda: fast_bleu.SelfBLEU(hypotheses, weights).get_score(),
    )


def _rate(work: Callable[[], int]) -> float:
    began = time.perf_counter()
    return work() / (time.perf_counter() - began)


def main(arguments: Sequence[str]) -> None:
    tyro.cli(speed, prog="textenv speed", args=arguments)
