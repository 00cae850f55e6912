"""The guider GAN's final reward, and its adversarial training."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from textenv.data import Data, load_texts
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks import SentenceClassifier
from textenv.networks.policy import special_mask
from textenv.optimization import descend
from textenv.plugins import TerminalReward
from textenv.rewards.learned import Learned
from textenv.runs import Run, RunLike


class Discriminator(Learned, TerminalReward):
    """The log-odds that a text is real. With a KL penalty of 1, the best policy for it is the data's own distribution.

    Args:
        run: A run folder, or a classifier.
        probability: Pay the probability instead, as the paper does. That form can be multiplied.
        data: Real sentences. With them it goes on learning from the agent's episodes; without, it is frozen.
        frozen: Do not learn, even with `data`.
        learning_rate: Adam's, for those updates.
    """

    network: SentenceClassifier

    def __init__(
        self,
        run: RunLike | SentenceClassifier,
        *,
        probability: bool = False,
        data: Data | None = None,
        frozen: bool = False,
        learning_rate: float = 1e-3,
    ) -> None:
        self.network = (run if isinstance(run, SentenceClassifier) else Run(run).discriminator()).eval()
        self.vocabulary, self.probability = self.network.vocabulary, probability
        self.unsafe_in_product = None if probability else "it gives log-odds. Use probability=True, or add it."
        self._real = None if data is None or frozen else self._writable(load_texts(data))
        self._learning_rate = learning_rate

    @cached_property
    def _optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.network.parameters(), self._learning_rate, fused=True)

    def evaluate(self, episodes: Episodes) -> Tensor:
        require(self.network.updates > 0, "its weights are random. Pass a trained run, or `update` it first.")
        log_odds = self.network(episodes)
        return log_odds.sigmoid() if self.probability else log_odds

    @torch.enable_grad()
    def update(self, episodes: Episodes) -> dict[str, float]:
        """One step of cross-entropy on `episodes` and as many real sentences."""
        if self._real is None:
            return {}
        self.prepare(episodes.vocabulary, episodes.device)
        fitting = torch.nonzero(self._real.lengths <= episodes.width)[:, 0]
        require(
            len(fitting), f"No real sentence fits in max_length={episodes.width}, so the discriminator cannot learn."
        )
        real = self._real[fitting[torch.randint(len(fitting), (len(episodes),))]].to(episodes.device)
        self.network.train()
        margins = torch.cat([self.network(real), -self.network(episodes)])
        self.network.eval()
        loss = -functional.logsigmoid(margins).mean()
        descend(self._optimizer, loss)
        self.network.updates += 1
        return {"loss": loss.item(), "accuracy": (margins > 0).float().mean().item()}

    def state_dict(self) -> dict[str, Any]:
        return {"network": self.network.state_dict(), "optimizer": self._optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self._optimizer.load_state_dict(state["optimizer"])

    def _writable(self, texts: list[str]) -> Episodes:
        """A real sentence with a word that no policy can write would give itself away, so it is left out."""
        real = Episodes.from_texts(self.vocabulary, texts)
        real = real[~(special_mask(self.vocabulary)[real.ids] & real.written).any(1)]
        require(len(real), "Every sentence of the discriminator's data has a word outside its vocabulary.")
        return real
