"""The simplification paper's difficulty estimator: an encoder fine-tuned on squared error."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch.nn import functional

from textenv.agents.recipes.base import RecipeSettings, Training, with_validation
from textenv.agents.recipes.phases import BestWeights, Phases
from textenv.agents.recipes.supervised import Batches, SupervisedTrainer
from textenv.backend.precision import autocast
from textenv.backend.seeding import seeded
from textenv.data import GRAMMAR, Data, Example, load_levels
from textenv.data.corpus import spread
from textenv.data.files import PathArgument
from textenv.data.sentences import split_sentences
from textenv.errors import require
from textenv.metrics import level_errors
from textenv.metrics.intervals import Metrics
from textenv.runs import Run
from textenv.tasks.estimators import FORMULA, Readability, Regressor, canonical

_VALIDATION_SENTENCES = 2000


@dataclass(frozen=True, kw_only=True)
class DifficultySettings(RecipeSettings):
    """How an estimator is trained."""

    recipe = "difficulty"

    model: str = "sentence-transformers/all-MiniLM-L12-v2"
    """A Hugging Face encoder, by name or folder. 'formula' fits the Flesch-Kincaid grade to the data's scale."""
    steps: int | None = None
    """Updates. The default is three passes over the data, but from 100 to 3,000."""
    batch_size: int = 32
    """Sentences in an update."""
    learning_rate: float = 1e-4
    """Peak learning rate of the AdamW optimizer."""

    def __post_init__(self) -> None:
        require(
            self.batch_size >= 1 and (self.steps is None or self.steps >= 1), "Training needs a step and a sentence."
        )
        require(self.learning_rate > 0, f"learning_rate is above 0, not {self.learning_rate}.")


def train_difficulty(
    out: PathArgument, data: Data = GRAMMAR, settings: DifficultySettings | None = None, **keywords: Any
) -> Run:
    """Train an estimator on sentences with levels into the run folder `out`. The keywords are those of `Training`."""
    settings = settings or DifficultySettings()
    with Training(out, **keywords) as training:
        corpus = with_validation(load_levels(data))
        if settings.model == FORMULA:
            formula = Readability.fitted(corpus.train)
            run = training.open(settings, corpus, formula, None, 0)
            run.save("estimator", formula)
            return run
        texts, levels = [canonical(e.text) for e in corpus.train], torch.tensor([e.level for e in corpus.train])
        with seeded(settings.seed, "weights"):
            scale = levels.min().item(), levels.max().item()
            estimator = Regressor.from_pretrained(settings.model, *scale, by_sentence=_are_sentences(corpus.train))
        estimator.to(training.device).encoder.get_input_embeddings().requires_grad_(False)
        run = training.open(settings, corpus, estimator, None, 0)
        if not corpus.validation:
            training.note_no_validation()
        held_out = (corpus.validation or corpus.train)[:_VALIDATION_SENTENCES]
        batches = Batches(torch.tensor(list(map(len, texts))), settings.batch_size, settings.seed)
        steps = settings.steps or min(max(3 * batches.per_epoch, 100), 3000)

        def loss(step: int, rows: torch.Tensor, weight: float) -> tuple[torch.Tensor, Metrics]:
            with autocast(training.precision, training.device):
                estimates = estimator([texts[row] for row in rows])
            error = functional.mse_loss(estimates, levels[rows].to(training.device))
            return weight * error / levels.var(), {"squared_error": error.item()}

        def validate() -> Metrics:
            errors = level_errors(estimator.levels([e.text for e in held_out]), [e.level or 0.0 for e in held_out])
            return {f"validation_{name}": value for name, value in errors.items()}

        def regression() -> None:
            best = BestWeights(estimator, "validation_rmse", validate)
            rate, seed = settings.learning_rate, settings.seed
            trainer = SupervisedTrainer(
                "regression", estimator.parameters(), batches, loss, steps=steps, learning_rate=rate, seed=seed
            )
            phases.run(
                "regression", steps, trainer.update, {"estimator": estimator, "optimizer": trainer.optimizer}, best=best
            )
            run.save("estimator", estimator)

        phases = Phases(run, training.report, training.notify, announce=training.announce)
        phases.once("regression", regression)
        return run


def _are_sentences(examples: list[Example]) -> bool:
    """Whether nine in ten of the texts are single sentences. The splitter finds a false end in a few."""
    return fmean(len(split_sentences(e.text)) == 1 for e in spread(examples, _VALIDATION_SENTENCES)) >= 0.9
