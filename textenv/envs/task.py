"""What an env's episodes are about."""

from dataclasses import dataclass

import numpy as np
import torch

from textenv.episodes import Episodes
from textenv.plugins import Reward
from textenv.vocabulary import Vocabulary


@dataclass(frozen=True)
class Task:
    """All that an env is, apart from its running episodes. Our agents read it as `env.unwrapped.task`.

    Attributes:
        vocabulary: The actions.
        reward: What pays for them.
        max_length: The most tokens in an episode, counting its prompt and its end token.
        prompts: The beginnings that episodes are drawn from, on the env's device. One empty row if there are none.
        texts: The real sentences of the env's split, if it has data.
    """

    vocabulary: Vocabulary
    reward: Reward
    max_length: int
    prompts: Episodes
    texts: list[str] | None

    @property
    def device(self) -> torch.device:
        return self.prompts.device

    def beginnings(self, choices: np.ndarray | list[int]) -> Episodes:
        """Fresh episodes from the prompts with these numbers."""
        return self.prompts[torch.as_tensor(choices, device=self.device)]
