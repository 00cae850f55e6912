"""The flags of `textenv evaluate`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from textenv.backend.devices import resolve_device
from textenv.data import Corpus
from textenv.errors import InputError
from textenv.metrics.entailment import EntailmentModel
from textenv.metrics.pretrained import LANGUAGE_MODEL, SENTENCE_ENCODER, Perplexity, SentenceEncoder
from textenv.runs import Run
from textenv.scripts.display import notify
from textenv.scripts.writer import Writer
from textenv.tasks.evaluation.base import Judges


@dataclass(frozen=True, kw_only=True)
class Evaluate(Writer):
    """Measure runs on held-out data, beside real text and baselines, and write a report."""

    runs: tyro.conf.Positional[tuple[Path, ...]]
    """The run folder, then any others to compare it with."""
    number: Annotated[int | None, tyro.conf.arg(aliases=["-n"])] = None
    """Samples at each temperature, by default 10,000 or a smaller corpus's size; or rewrites, by default 1,000."""
    temperatures: tuple[float, ...] = (1.0, 0.9, 0.8)
    """For a generator. A lower one buys BLEU with diversity."""
    self_bleu: float | None = None
    """Also interpolate each sweep at this self-BLEU-4. The default is the training text's."""
    split: Literal["train", "validation", "test"] | None = None
    """The references. The default is test, if the data has it. Choose settings on validation."""
    data: str | None = None
    """The data, if it is not where the first run was trained on it."""
    outputs: tuple[str, ...] = ()
    """For rewrites: other systems' files to compare with, each with a line for each source of the split, or for
    each of its rows if they are paragraphs."""
    second_estimator: str | None = None
    """For a simplifier: a difficulty run that was never its reward, to confirm the level error."""
    classifier: str | None = None
    """For style transfer: a Hugging Face classifier whose labels are the styles, to confirm the accuracy."""
    language_model: str = LANGUAGE_MODEL
    """A Hugging Face name or a folder, for perplexity. 'none' leaves that out."""
    encoder: str = SENTENCE_ENCODER
    """The same, for the Fréchet distance and for similarity."""
    entailment: str | None = None
    """For rewrites: a model of natural language inference, such as facebook/bart-large-mnli, to measure how faithful
    they are."""
    html: Path | None = None
    """Where the report goes. The default is report.html in the first run."""
    json: bool = False
    """Print every metric as one JSON object."""
    seed: int = 0
    """Seed of the samples."""

    def corpus(self, run: Run, load: Callable[[str], Corpus]) -> tuple[Corpus, str]:
        """The data, and the name of the split to measure on."""
        corpus = load(run.data_source(self.data))
        if corpus.checksum() != run.record.get("data", {}).get("sha256"):
            notify("This is not the data that the run was trained on. The metrics are against the data as it is now.")
        return corpus, self.split or ("test" if corpus.test else "validation" if corpus.validation else "train")

    def judges(self) -> Judges:
        device = resolve_device(self.device)
        entailment = EntailmentModel(self.entailment, device) if self.entailment else None
        try:
            perplexity = None if self.language_model == "none" else Perplexity(self.language_model, device)
            encoder = None if self.encoder == "none" else SentenceEncoder(self.encoder, device)
            return Judges(perplexity, encoder, entailment)
        except InputError as error:
            notify(f"{error} Perplexity and the measures of meaning are left out.")
            return Judges(entailment=entailment)
