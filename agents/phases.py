"""Running a recipe's phases so that they report, log and resume."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Protocol

from textenv.evaluation import Figures
from textenv.runs import Run

_CHECKPOINT_EVERY = 100


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any], /) -> object: ...


@dataclass(frozen=True)
class Progress:
    """Where training is. At a checkpoint, `figures` are means since the last one, with any validation figures."""

    phase: str
    step: int
    steps: int
    figures: Figures
    checkpoint: bool
    sample: Callable[[int], list[str]]


class Phases:
    """Takes a run through its phases in order, from wherever its last checkpoint stands."""

    def __init__(self, run: Run, sample: Callable[[int], list[str]], report: Callable[[Progress], None] | None) -> None:
        self._run, self._sample, self._report = run, sample, report or (lambda progress: None)
        self._state = run.state()
        self._began = time.monotonic() - self._state.get("seconds", 0.0)

    def finished(self, phase: str) -> bool:
        return phase in self._state.get("finished", [])

    def finish(self, phase: str) -> None:
        """Record that `phase` has saved its results, and drop its checkpoint."""
        self._save({"finished": [*self._state.get("finished", []), phase]})

    def run(
        self,
        phase: str,
        steps: int,
        update: Callable[[int], Figures],
        parts: Mapping[str, Stateful],
        validate: Callable[[], Figures] = dict,
    ) -> None:
        """Call `update` with each step that is left. Every so often, `validate`, log, and save `parts`."""
        done = self._state["step"] if self._state.get("phase") == phase else 0
        for name, part in parts.items() if done else ():
            part.load_state_dict(self._state["parts"][name])
        recent: dict[str, list[float]] = defaultdict(list)
        for step in range(done + 1, steps + 1):
            figures = update(step - 1)
            for name, value in figures.items():
                recent[name].append(value)
            checkpoint = step % _CHECKPOINT_EVERY == 0 or step == steps
            if checkpoint:
                figures = {name: fmean(values) for name, values in recent.items()} | validate()
                recent.clear()
                states = {name: part.state_dict() for name, part in parts.items()}
                self._save({"finished": self._state.get("finished", []), "phase": phase, "step": step, "parts": states})
                self._run.log({"phase": phase, "step": step, "seconds": round(self._state["seconds"], 2), **figures})
            self._report(Progress(phase, step, steps, figures, checkpoint, self._sample))

    def _save(self, state: dict[str, Any]) -> None:
        self._state = state | {"seconds": time.monotonic() - self._began}
        self._run.save_state(self._state)
