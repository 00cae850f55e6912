"""Named styles as the targets of style transfer."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks.goal import Goal, Target


class Styles(Goal):
    """Named styles. A target is a style's place in `names`."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.names, self.config = list(names), {"names": list(names)}
        self.size, self.low, self.high = len(names), 0, len(names) - 1

    def targets(self, sources: Sequence[str], asked: Sequence[Target]) -> Tensor:
        places = {name.casefold(): float(place) for place, name in enumerate(self.names)}
        for style in set(asked):
            require(style is not None, f"Give a target: one of the {self.describe()}.")
            require(str(style).casefold() in places, f"The target {style!r} is not among the {self.describe()}.")
        return torch.tensor([places[str(style).casefold()] for style in asked])

    def features(self, episodes: Episodes) -> Tensor:
        return functional.one_hot(episodes.target_values.long(), self.size).float()

    def describe(self) -> str:
        return f"styles {', '.join(self.names)}"
