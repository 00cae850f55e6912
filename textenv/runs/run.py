"""Run folders. docs/commands.md gives the format."""

import hashlib
import json
import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from pickle import PickleError
from tempfile import TemporaryDirectory
from typing import Any, Self

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from torch import nn

from textenv.backend.distributed import main_process_only
from textenv.backend.seeding import seeded
from textenv.errors import InputError, require
from textenv.networks import Goal, Guider, PrefixValue, SentenceClassifier
from textenv.policies import Policy
from textenv.policies.features import PretrainedClassifier
from textenv.runs.weights import restored, serialized
from textenv.tokenization.pretrained import PretrainedVocabulary
from textenv.tokenization.subwords import SubwordVocabulary
from textenv.tokenization.vocabulary import Vocabulary, WordVocabulary

FORMAT = 4
LOCK_FILE = ".textenv.lock"
_WEIGHTS = ("policy", "pretrained", "guider", "discriminator", "value", "estimator", "classifier", "goal")
_FILES = (
    "run.json",
    "vocabulary.json",
    "metrics.jsonl",
    "state.pt",
    "report.html",
    *(f"{name}.safetensors" for name in _WEIGHTS),
)
_DAMAGE = (
    OSError,
    AttributeError,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    RuntimeError,
    SafetensorError,
    PickleError,
)


class Run:
    """A trained model's folder. It is self-contained, so it can be moved, and opening it runs no code from it.

    Attributes:
        path: The folder.
        record: What `run.json` holds: the format, how the run was made, and with which versions.
        max_length: The longest episode that it was trained on.
    """

    def __init__(self, path: "RunLike") -> None:
        require(isinstance(path, Run | str | PathLike), f"Expected a run folder, not {path!r:.80}.")
        self.path: Path = path.path if isinstance(path, Run) else Path(path).expanduser()
        require(is_run(self.path), f"{path} is not a run folder. `textenv train generate --out {path}` makes one.")
        with self._reading("run.json") as file:
            self.record: dict[str, Any] = json.loads(file.read_bytes())
            found = int(self.record["format"])
            require(found <= FORMAT, f"{path} has format {found}, and this textenv reads up to {FORMAT}. Upgrade it.")
            self.max_length = int(self.record["max_length"])

    @classmethod
    def create(
        cls,
        path: str | PathLike[str],
        vocabulary: Vocabulary | None,
        max_length: int,
        *,
        overwrite: bool,
        **record: Any,
    ) -> Self:
        """Start a run in `path`. With `overwrite` an earlier run's files go, and any others stay."""
        path = Path(path).expanduser()
        versions = {name: version(name) for name in ("textenv", "torch", "gymnasium", "numpy", "transformers")}
        versions["python"] = platform.python_version()
        record = {"format": FORMAT, "max_length": max_length, **record, "versions": versions}
        _start(path, vocabulary, record, overwrite)
        return cls(path)

    def amend(self, **record: Any) -> None:
        """Change entries of `run.json`."""
        self.record |= record
        _write_record(self.path, self.record)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        require(self.recipe != "difficulty", f"{self.path} is an estimator. It scores text, and does not write any.")
        with self._reading("vocabulary.json") as file:
            saved = json.loads(file.read_bytes())
            kind = PretrainedVocabulary if "roles" in saved else SubwordVocabulary
            return kind(**saved) if "tokenizer" in saved else WordVocabulary(**saved)

    @property
    def recipe(self) -> str | None:
        """The `textenv train` sub-command that made the run, if one did."""
        return self.record.get("recipe")

    @property
    def source(self) -> str | None:
        """The name or path of the data that the run was trained on, if it has one."""
        return self.record.get("data", {}).get("source")

    @property
    def relabels(self) -> bool:
        """Whether its estimator's levels took the place of the data's own."""
        return self.record.get("settings", {}).get("relabel", False)

    def data_source(self, override: str | None = None) -> str:
        """`override`, or else `source`, which there must then be."""
        if source := override or self.source:
            return source
        raise InputError(f"{self.path} does not record where its data is. Give it with --data.")

    def checksum(self) -> str:
        """SHA-256 of the policy's weights."""
        with self._reading("policy.safetensors") as file:
            return hashlib.sha256(file.read_bytes()).hexdigest()

    def has(self, name: str) -> bool:
        """Whether the run holds the weights called `name`."""
        return (self.path / f"{name}.safetensors").exists()

    def has_trained_weights(self) -> bool:
        """A goal does not count: it is saved before training starts."""
        return any(self.has(name) for name in _WEIGHTS if name != "goal")

    def policy(self, name: str = "policy") -> Policy:
        """The run's policy, on the CPU. `"pretrained"` is the one from before RL."""
        policy = self._load(name)
        if self.record.get("precision") == "float32":
            policy.precision = "float32"
        return policy

    def guider(self) -> Guider:
        """The guider of the reward, where that is not the one in the policy's gate."""
        return self._load("guider")

    def discriminator(self) -> SentenceClassifier | PretrainedClassifier:
        return self._load("discriminator")

    def value(self) -> PrefixValue:
        return self._load("value")

    def classifier(self) -> SentenceClassifier:
        """The style classifier of the training reward."""
        return self._load("classifier")

    def estimator(self) -> Any:
        """A difficulty run's estimator, or the one that a simplifier's goal holds."""
        held = self.goal().config.get("estimator") if self.has("goal") else None
        return held or self._load("estimator", worded=False)

    def goal(self) -> Goal:
        """What the policy's targets mean."""
        return self._load("goal", worded=False)

    @main_process_only
    def save(self, name: str, network: nn.Module) -> None:
        """A policy's goal is also saved apart, so that an env can read it alone."""
        if name == "policy" and isinstance(network, Policy) and network.goal:
            self.save("goal", network.goal)
        content = serialized(network)
        replace_file(self.path / f"{name}.safetensors", lambda file: file.write_bytes(content))

    def state(self) -> dict[str, Any]:
        """The checkpoint that training resumes from. It is empty before the first checkpoint."""
        if not (self.path / "state.pt").exists():
            return {}
        with self._reading("state.pt") as file:
            return torch.load(file, map_location="cpu", weights_only=True)

    @main_process_only
    def save_state(self, state: Mapping[str, Any]) -> None:
        def write(path: Path) -> None:
            with path.open("wb") as file:
                try:
                    torch.save(state, file)
                except RuntimeError as error:  # A full disk's OSError comes wrapped in one of PyTorch's own.
                    raise error.__context__ or error from None

        replace_file(self.path / "state.pt", write)

    @main_process_only
    def log(self, metrics: Mapping[str, Any]) -> None:
        """Add a line to `metrics.jsonl`, and its numbers to TensorBoard under their `phase`, at their `step`."""
        from torch.utils.tensorboard import SummaryWriter

        with (self.path / "metrics.jsonl").open("a") as file:
            print(json.dumps(metrics), file=file)
        with SummaryWriter(self.path / "tensorboard") as board:
            for name in metrics.keys() - {"phase", "step"}:
                board.add_scalar(f"{metrics['phase']}/{name}", metrics[name], metrics["step"])

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def _load(self, name: str, *, worded: bool = True) -> Any:
        vocabulary = self.vocabulary if worded else None
        require(self.has(name), f"The run {self.path} has no {name} weights.")
        with self._reading(f"{name}.safetensors") as file, seeded(0):
            return restored(file, vocabulary)

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except InputError:
            raise
        except _DAMAGE as e:
            raise InputError(f"{self.path / name} is missing or damaged ({type(e).__name__}).") from e


RunLike = Run | str | PathLike[str]


def is_run(path: Path) -> bool:
    return (path / "run.json").is_file()


def run_files(path: Path) -> list[Path]:
    """The files in `path` that have the names of a run's."""
    named = [path / name for name in _FILES if (path / name).exists()]
    return [*named, *path.glob("tensorboard/events.out.tfevents.*")]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only writer of `folder`. The operating system releases the lock when a process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"{folder} is in use by another training, save or benchmark. Wait for it to end, or choose another folder."
        ) from None
    with lock:
        yield


def check_vacant(path: Path, *, overwrite: bool) -> None:
    """Refuse to start a run where that would replace something unasked. `overwrite` applies only to a run."""
    require(not path.is_file(), f"{path} is a file. A run needs a folder.")
    if not (taken := run_files(path)):
        return
    names = ", ".join(str(file.relative_to(path)) for file in taken)
    require(
        _has_record(path),
        f"{path} is not a run, and already holds {names}, which a run would replace. Choose another folder, or move "
        "what is in the way.",
    )
    remedy = "Choose another folder, or give --resume or --overwrite (in Python, overwrite=True)."
    require(overwrite, f"{path} already holds a run. {remedy}")


def _has_record(path: Path) -> bool:
    """Whether `run.json` is textenv's. Other programs use that name too."""
    with suppress(*_DAMAGE):
        return json.loads((path / "run.json").read_bytes()).keys() >= {"format", "max_length"}
    return False


@main_process_only
def _start(path: Path, vocabulary: Vocabulary | None, record: dict[str, Any], overwrite: bool) -> None:
    """The record is never missing while another file is there, so a kill leaves a folder that is known as a run."""
    check_vacant(path, overwrite=overwrite)
    path.mkdir(parents=True, exist_ok=True)
    for file in run_files(path):
        if file.name != "run.json":
            file.unlink()
    _write_record(path, record)
    if vocabulary is not None:
        replace_file(path / "vocabulary.json", lambda file: file.write_text(json.dumps(vocabulary.to_json())))


@main_process_only
def _write_record(folder: Path, record: dict[str, Any]) -> None:
    replace_file(folder / "run.json", lambda file: file.write_text(json.dumps(record, indent=2) + "\n"))


def replace_file(path: Path, write: Callable[[Path], object]) -> None:
    """Write beside `path`, then rename, so that an interruption leaves the old file whole."""
    partial = path.with_name(path.name + ".partial")
    try:
        write(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing_run(path: Path) -> Iterator[Path]:
    """A folder to write a run in. Only when that has all been written does it replace the run in `path`."""
    with locked(path), TemporaryDirectory(".partial", dir=path) as staging:
        yield Path(staging)
        for name in reversed(_FILES):
            if (Path(staging) / name).exists():
                (Path(staging) / name).replace(path / name)
            else:
                (path / name).unlink(missing_ok=True)
