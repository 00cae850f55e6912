"""What every `textenv train` recipe shares: its settings' record, and starting or resuming its run."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import nn

from textenv.agents.recipes.phases import Progress
from textenv.backend import distributed
from textenv.backend.devices import resolve_device
from textenv.backend.precision import Precision, resolve_precision
from textenv.data import Corpus
from textenv.data.files import PathArgument
from textenv.errors import require
from textenv.runs import Run, is_run
from textenv.runs.run import check_vacant, locked, run_files
from textenv.tasks.estimators import FORMULA
from textenv.tokenization.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class RecipeSettings:
    """The settings that, with the data, determine a run's weights."""

    recipe: ClassVar[str]

    seed: int = 0
    """The same seed gives the same run on the same CPU."""

    @classmethod
    def of(cls, run: Run) -> Self:
        """The settings that `run` was trained with."""
        require(run.recipe == cls.recipe, f"{run.path} was not made by `textenv train {cls.recipe}`.")
        saved = dict(run.record["settings"])
        parts: dict[str, Any] = {field.name: field.type for field in fields(cls) if is_dataclass(field.type)}
        return cls(**saved | {name: part(**saved[name]) for name, part in parts.items()})

    def at_least(self, **least: int) -> None:
        for name, bound in least.items():
            require(getattr(self, name) >= bound, f"{name} is {bound} or more, not {getattr(self, name)}.")


class Training:
    """Where and how a recipe runs. Every `train_` function takes these keywords.

    As a context manager it holds the folder's lock, from when the folder has a run until the end.

    Args:
        out: The run folder.
        device: `"auto"` is CUDA when there is one.
        precision: The precision of matrix products. A resumed run keeps its own, and its number of threads.
        resume: Go on from the last checkpoint in `out`, or start if it has no run. Only `rl_steps` may differ.
        overwrite: Replace a run that is in `out`.
        report: Called after every update.
        notify: Called with what the user should know.
        announce: Called with the name of each slow stage as it starts.

    Attributes:
        resumed: The run that is being resumed, if one is.
    """

    def __init__(
        self,
        out: PathArgument,
        *,
        device: str | torch.device = "auto",
        precision: Precision = "auto",
        resume: bool = False,
        overwrite: bool = False,
        report: Callable[[Progress], None] | None = None,
        notify: Callable[[str], None] = lambda message: None,
        announce: Callable[[str], None] = lambda stage: None,
    ) -> None:
        self.path, self.device = Path(out).expanduser(), distributed.join(resolve_device(device))
        if distributed.rank():
            report, notify, announce = None, lambda message: None, lambda stage: None
        self.precision, self.report, self.notify, self.announce = precision, report, notify, announce
        self.resumed = Run(self.path) if resume and is_run(self.path) else None
        self._overwrite, self._held, self._locked = overwrite, ExitStack(), False
        if self.resumed and self.resumed.recipe != "difficulty" and run_files(self.path) == [self.path / "run.json"]:
            self.resumed, self._overwrite = None, True  # It was killed before its vocabulary was written.
        if self.resumed:
            _check_resumable(self.resumed)
            torch.set_num_threads(self.resumed.record.get("threads", torch.get_num_threads()))
            if (before := self.resumed.record.get("processes", 1)) != distributed.size():
                notify(f"This run had {before} process(es). With another number its random draws will differ.")
            if precision not in ("auto", self.resumed.record.get("precision", "float32")):
                notify("A resumed run keeps its own precision.")
        check_vacant(self.path, overwrite=self._overwrite or bool(self.resumed))
        if resume and not self.resumed:
            notify(f"{self.path} has nothing to resume, so a new run starts.")

    def __enter__(self) -> Self:
        if is_run(self.path):  # A new folder is made only once the data and the settings have been checked.
            self._lock()
        self.announce("Preparing the data and the model")
        return self

    def __exit__(self, *error: object) -> None:
        self._held.close()

    def _lock(self) -> None:
        """The first process holds the lock for all, since only it writes."""
        if not self._locked and not distributed.rank():
            self._held.enter_context(locked(self.path))
            self._locked = True

    def open(
        self, settings: RecipeSettings, corpus: Corpus, network: nn.Module, vocabulary: Vocabulary | None, length: int
    ) -> Run:
        """Create the run, or check that the resumed one is of these settings and this data. It resolves `precision`."""
        self._lock()
        record: dict[str, Any] = {"settings": asdict(settings)}
        record["data"] = {"source": corpus.source, "sha256": corpus.checksum()}
        if run := self.resumed:
            free = {name: value for name, value in record["settings"].items() if name == "rl_steps"}
            same = replace(type(settings).of(run), **free) == settings
            require(same, f"{self.path} was trained with other settings. Resuming can only change rl_steps.")
            require(run.record["data"]["sha256"] == corpus.checksum(), f"{self.path} was trained on other data.")
            if free and free["rl_steps"] < run.record["settings"]["rl_steps"]:
                state = run.state()
                taken = state["step"] if state.get("phase") == "rl" else 0
                require(free["rl_steps"] >= taken, f"{self.path} has had {taken} updates of RL. rl_steps is the total.")
            run.amend(**record)
        else:
            record |= {"precision": resolve_precision(self.precision, network), "threads": torch.get_num_threads()}
            record["processes"] = distributed.size()
            run = Run.create(self.path, vocabulary, length, overwrite=self._overwrite, recipe=settings.recipe, **record)
        self.precision = run.record.get("precision", "float32")
        return run

    def count_left_out(self, before: int, after: int, max_length: int) -> None:
        require(after, f"No training sentence fits in max_length={max_length} tokens.")
        if after < before:
            self.notify(f"Left out {before - after:,} of {before:,} sentences: over {max_length - 1} tokens long.")

    def note_no_validation(self) -> None:
        self.notify("There are too few sentences to hold any out, so the validation metrics are on training text.")


def _check_resumable(run: Run) -> None:
    """Without a checkpoint training starts from scratch, which would replace trained weights."""
    fitted = run.record.get("settings", {}).get("model") == FORMULA  # The formula never has a checkpoint.
    require(
        (run.path / "state.pt").exists() or fitted or not run.has_trained_weights(),
        f"{run.path} has trained weights but no state.pt, so it cannot be resumed. Put state.pt back, or train anew "
        "in another folder.",
    )


def with_validation(corpus: Corpus) -> Corpus:
    return corpus if corpus.validation else corpus.with_held_out()
