"""Generation: write a text, unconditionally or from a prompt."""

from collections.abc import Sequence
from typing import Any

from textenv.data import GRAMMAR, load_corpus
from textenv.data.files import PathArgument
from textenv.episodes import Episodes
from textenv.policies import Policy
from textenv.tasks.base import Task, listed


class GenerationTask(Task):
    """The task of `Generate-v0`. It takes the keywords of `Task`, and `prompts` to draw from: a list or a file."""

    load_data = staticmethod(load_corpus)

    def __init__(self, *, prompts: Sequence[str] | PathArgument | None = None, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._prompts = listed(prompts or [""], "prompts")

    @property
    def default_reward(self) -> str:
        return "validity" if self.corpus.source == GRAMMAR else "bleu" if self.examples else "repetition"

    def steering_reward(self, policy: Policy) -> str:
        return "guider" if hasattr(policy, "guider") else "discriminator"

    def all_starts(self) -> Episodes:
        self.vocabulary.warn_of_unknown(self._prompts)
        return self.pose(self._prompts)
