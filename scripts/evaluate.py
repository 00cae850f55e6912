"""`textenv evaluate`."""

from collections.abc import Sequence
from json import dumps
from pathlib import Path
from typing import Annotated, Literal

import tyro

from textenv.data import load_corpus
from textenv.devices import resolve_device
from textenv.evaluation import Evaluator, samples
from textenv.runs import Run
from textenv.scripts.display import notify, print_measures


def evaluate(
    run: Path,
    /,
    number: Annotated[int, tyro.conf.arg(aliases=["-n"])] = 10_000,
    temperatures: tuple[float, ...] = (1.0, 0.9, 0.8),
    split: Literal["train", "validation", "test"] | None = None,
    data: str | None = None,
    seed: int = 0,
    json: bool = False,
    device: str = "auto",
) -> None:
    """Measure a run's quality, diversity and copying at several temperatures, beside real text's.

    Args:
        run: The run folder.
        number: Samples at each temperature.
        temperatures: A lower one buys BLEU with diversity, so compare runs at equal self-BLEU.
        split: The references. The default is test, if the data has it. Choose settings on validation.
        data: The data, if it is no longer where the run was trained on it.
        seed: For the samples.
        json: Print every figure as one JSON object.
        device: 'auto' is CUDA when there is one.
    """
    folder = Run(run)
    policy, corpus = folder.policy().to(resolve_device(device)), load_corpus(folder.data_source(data))
    if corpus.checksum() != folder.record.get("data", {}).get("sha256"):
        notify("This is not the data that the run was trained on: copies are counted against the data as it is now.")
    evaluator = Evaluator(corpus, split or ("test" if corpus.test else "validation" if corpus.validation else "train"))
    sweep = {t: evaluator.measure(samples(policy, number, folder.max_length, t, seed)) for t in temperatures}
    likelihood, real = evaluator.likelihood(policy, folder.max_length), evaluator.real(number)
    if json:
        points = [{"temperature": temperature, **figures} for temperature, figures in sweep.items()]
        about = {"data": corpus.source, "split": evaluator.split, "references": len(evaluator.held_out)}
        print(dumps({**about, **likelihood, "sweep": points, "real": real}))
        return
    columns = {f"T = {t:g}": figures | (likelihood if t == 1 else {}) for t, figures in sweep.items()}
    print_measures(evaluator.description, columns | {"Training text": real})


def main(arguments: Sequence[str]) -> None:
    tyro.cli(evaluate, prog="textenv evaluate", args=arguments)
