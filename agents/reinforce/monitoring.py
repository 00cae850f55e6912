"""Watching a training: its metrics, a progress bar, TensorBoard, and a warning if the reward never varies."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import indent

import torch
from torch import Tensor

from textenv.backend import distributed
from textenv.data.files import PathArgument
from textenv.episodes import Episodes
from textenv.plugins import Reward

_UPDATES = 25
_SAMPLES_LOGGED, _UPDATES_BETWEEN_SAMPLES = 8, 10


@dataclass(frozen=True)
class Update:
    """What one update saw. `figures` are its metrics: `reward`, `reward/NAME`, `kl`, `length` and more."""

    number: int
    tokens: int
    episodes: Episodes = field(repr=False)
    figures: dict[str, float]


class TrainingLog(ExitStack):
    """A progress bar over `total` tokens, and a TensorBoard folder. Either may be off, and only process 0 has them."""

    def __init__(self, total: int, progress_bar: bool, folder: PathArgument | None) -> None:
        super().__init__()
        self._bar = self._board = None
        if progress_bar and not distributed.rank():
            from tqdm.auto import tqdm

            self._bar = self.enter_context(tqdm(total=total, unit="token", unit_scale=True))
        if folder is not None and not distributed.rank():
            from torch.utils.tensorboard import SummaryWriter

            self._board = self.enter_context(SummaryWriter(Path(folder).expanduser()))

    def record(self, update: Update, new_tokens: int, reward: Reward) -> None:
        if self._bar is not None:
            self._bar.set_postfix(
                {n: update.figures[n] for n in ("reward", "kl", "length") if n in update.figures}, False
            )
            self._bar.update(min(new_tokens, self._bar.total - self._bar.n))
        if self._board is not None:
            for name, value in update.figures.items():
                self._board.add_scalar(f"train/{name}", value, update.tokens)
            if update.number % _UPDATES_BETWEEN_SAMPLES == 1:
                self._board.add_text("train/samples", samples_text(update.episodes, reward), update.tokens)


def samples_text(episodes: Episodes, reward: Reward) -> str:
    """Some texts, with what reward functions logged of them. It is indented, so Markdown shows it as it is."""
    notes = {name: values for plugin in reward.plugins for name, values in plugin.sample_notes().items()}
    texts, shown = episodes.texts, range(0, len(episodes), max(1, len(episodes) // _SAMPLES_LOGGED))
    entries = (
        "\n".join(
            [texts[row], *(f"{name}: {values[row]}" for name, values in notes.items() if len(values) == len(texts))]
        )
        for row in shown
    )
    return indent("\n\n".join(entries), "    ")


class ConstantRewardWatch:
    """Warns once if the return has had one value for 25 updates in a row, or a term has for the first 25."""

    def __init__(self) -> None:
        self._updates, self._streaks, self._warned = 0, dict[str, tuple[float, int]](), set[str]()

    def observe(self, terms: Mapping[str, Tensor]) -> None:
        """Take one update's (B,) totals, by term name."""
        self._updates += 1
        totals = torch.stack([*terms.values(), torch.stack(list(terms.values())).sum(0)])
        names = [*(f"The reward term {name!r}" for name in terms), "The reward"]
        ranges = list(zip(names, totals.amin(1).tolist(), totals.amax(1).tolist(), strict=True))
        for name, low, high in ranges if len(terms) > 1 else ranges[1:]:
            value, streak = self._streaks.get(name, (low, 0))
            streak = (streak if value == low else 0) + 1 if low == high else 0
            self._streaks[name] = low, streak
            if streak == _UPDATES and name not in self._warned and (streak == self._updates or name == names[-1]):
                self._warned.add(name)
                message = f"{name} has been {low:g} for every episode of {_UPDATES} updates, so it teaches nothing."
                warnings.warn(f"{message} Look at some samples, and at what it gives them.", stacklevel=2)
