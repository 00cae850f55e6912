"""Running a recipe's phases so that they report, log, resume and keep their best weights."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Protocol

from torch import Tensor, nn

from textenv.backend import distributed
from textenv.errors import require
from textenv.metrics.intervals import Metrics
from textenv.runs import Run

PHASES = {
    "mle": "Likelihood",
    "regression": "Regression",
    "guider": "Guider",
    "discriminator": "Discriminator",
    "contrast": "Guider's contrast",
    "classifier": "Classifier",
    "adversarial": "Soft-argmax",
    "rl": "REINFORCE",
}
CHECKPOINT_EVERY = 100


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any], /) -> object: ...


@dataclass(frozen=True)
class Progress:
    """Where training is. At a checkpoint, `metrics` are means since the last one, with any validation metrics."""

    phase: str
    step: int
    steps: int
    metrics: Metrics
    checkpoint: bool
    sample: Callable[[int], list[str]]


class BestWeights:
    """A copy of a network's weights from when a validation metric was best.

    Args:
        network: The network whose weights are copied.
        metric: The name of the validation metric that decides.
        validate: Measures the network as it is now.
        highest: Whether more is better.
        tolerance: Later weights are kept until they are this much worse than the best.
    """

    def __init__(
        self,
        network: nn.Module,
        metric: str,
        validate: Callable[[], Metrics],
        *,
        highest: bool = False,
        tolerance: float = 0.0,
    ) -> None:
        self.network, self.metric, self._validate = network, metric, validate
        self._sign, self._tolerance = -1 if highest else 1, tolerance
        self.loss, self.step, self.weights = math.inf, 0, dict[str, Tensor]()

    def offer(self, step: int) -> Metrics:
        metrics = distributed.mean_metrics(self._validate())
        loss = self._sign * metrics[self.metric]
        require(math.isfinite(loss), "Training diverged. Lower the learning rate.")
        if loss < self.loss + self._tolerance:
            self.loss, self.step, self.weights = min(loss, self.loss), step, deepcopy(self.network.state_dict())
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {"loss": self.loss, "step": self.step, "weights": self.weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loss, self.step, self.weights = state["loss"], state.get("step", 0), state["weights"]


class Phases:
    """Takes a run through its phases in order, from wherever its last checkpoint stands."""

    def __init__(
        self,
        run: Run,
        report: Callable[[Progress], None] | None,
        notify: Callable[[str], None],
        sample: Callable[[int], list[str]] = lambda count: [],
        announce: Callable[[str], None] = lambda stage: None,
    ) -> None:
        self._run, self._report, self._notify, self._sample = run, report or (lambda progress: None), notify, sample
        self._announce, self._state = announce, run.state()
        self._began = time.monotonic() - self._state.get("seconds", 0.0)

    def once(self, phase: str, work: Callable[[], object]) -> bool:
        """Do `work`, which saves its own results, and drop its checkpoint. False means that it was done before."""
        if phase in (finished := self._state.get("finished", [])):
            return False
        work()
        self._save({"finished": [*finished, phase]})
        return True

    def run(
        self,
        phase: str,
        steps: int,
        update: Callable[[int], Metrics],
        parts: Mapping[str, Stateful],
        *,
        best: BestWeights | None = None,
        from_start: bool = False,
        spacing: float = 1.0,
    ) -> None:
        """Call `update` with each step that is left. Every so often, validate, log, and save `parts`.

        The network of `best` ends with its best weights. If `from_start`, those that it began with may be they.
        `spacing` scales the number of updates between checkpoints.
        """
        done = self._state["step"] if self._state.get("phase") == phase else 0
        parts = {**parts, "best": best} if best else parts
        for name, state in self._state.pop("parts").items() if done else ():
            parts[name].load_state_dict(state)
        if best and from_start and not best.weights:
            self._announce(f"{PHASES[phase]}: validating before the first update")
            self._run.log({"phase": phase, "step": done, **best.offer(done)})
        if done < steps:
            self._announce(f"{PHASES[phase]}: starting update {done + 1} of {steps}")
        recent: dict[str, list[float]] = defaultdict(list)
        for step in range(done + 1, steps + 1):
            metrics = update(step - 1)
            for name, value in metrics.items():
                recent[name].append(value)
            if checkpoint := step % math.ceil(spacing * CHECKPOINT_EVERY) == 0 or step == steps:
                metrics = distributed.mean_metrics({name: fmean(values) for name, values in recent.items()})
                metrics |= best.offer(step) if best else {}
                recent.clear()
                states = {name: part.state_dict() for name, part in parts.items()}
                self._save({"finished": self._state.get("finished", []), "phase": phase, "step": step, "parts": states})
                self._run.log({"phase": phase, "step": step, "seconds": round(self._state["seconds"], 2), **metrics})
            self._report(Progress(phase, step, steps, metrics, checkpoint, self._sample))
        if best:
            best.network.load_state_dict(best.weights)
            if best.step < steps:
                self._notify(
                    f"{PHASES[phase]}: {best.metric} got worse after update {best.step}, so those weights are kept."
                )

    def _save(self, state: dict[str, Any]) -> None:
        self._state = state | {"seconds": time.monotonic() - self._began}
        self._run.save_state(self._state)
