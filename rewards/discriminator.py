"""The guider GAN's final reward, and its adversarial training."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from textenv.backend.optimization import optimizer_step
from textenv.data import Data, load_texts
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.networks import SentenceClassifier
from textenv.plugins import TerminalReward
from textenv.policies.base import special_mask
from textenv.policies.features import PretrainedClassifier
from textenv.rewards.learned import Learned
from textenv.runs import Run, RunLike


class Discriminator(Learned, TerminalReward):
    """The log-odds that a text is real. With a KL penalty of 1, the best policy for it is the data's own distribution.

    Args:
        run: A run folder, or a classifier.
        probability: Return the probability instead, as the paper does. That form can be multiplied.
        data: Real sentences. With them it goes on learning from the agent's episodes; without, it is frozen.
        frozen: Do not learn, even with `data`.
        learning_rate: Learning rate of the AdamW optimizer for those updates.
    """

    network: SentenceClassifier | PretrainedClassifier
    scores_prefixes = True

    def __init__(
        self,
        run: RunLike | SentenceClassifier | PretrainedClassifier,
        *,
        probability: bool = False,
        data: Data | None = None,
        frozen: bool = False,
        learning_rate: float = 1e-3,
    ) -> None:
        self.network = (run if isinstance(run, nn.Module) else Run(run).discriminator()).eval()
        self.vocabulary, self.probability = self.network.vocabulary, probability
        self.unsafe_in_product = None if probability else "it gives log-odds. Use probability=True, or add it."
        self._real = None if data is None or frozen else Episodes.from_texts(self.vocabulary, load_texts(data))
        self._special = special_mask(self.vocabulary)
        self._rare = None if self._real is None else self._rare_tokens(self._real)
        self._learning_rate = learning_rate

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        trained = [weight for weight in self.network.parameters() if weight.requires_grad]
        return torch.optim.AdamW(trained, self._learning_rate, fused=True)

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
        fitting = torch.nonzero(self._real.lengths <= episodes.seq_len)[:, 0]
        require(
            len(fitting), f"No real sentence fits in max_length={episodes.seq_len}, so the discriminator cannot learn."
        )
        real = self._without_unknown(self._real[fitting[torch.randint(len(fitting), (len(episodes),))]]).to(
            episodes.device
        )
        self.network.train()
        margins = torch.cat([self.network(real), -self.network(episodes)])
        self.network.eval()
        loss = -functional.logsigmoid(margins).mean()
        optimizer_step(self.optimizer, loss)
        self.network.updates += 1
        return {"loss": loss.item(), "accuracy": (margins > 0).float().mean().item()}

    def state_dict(self) -> dict[str, Any]:
        return {"network": self.network.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(state["optimizer"])

    def _rare_tokens(self, real: Episodes) -> Tensor:
        """The rarest quarter of the tokens that occur in real texts and that a policy can generate."""
        counts = torch.bincount(real.ids[real.written & ~real.last], minlength=len(self.vocabulary))
        tokens = torch.nonzero(counts * ~self._special)[:, 0]
        require(len(tokens), "No word of the discriminator's data is in its vocabulary.")
        return tokens[counts[tokens] <= counts[tokens].float().quantile(0.25)]

    def _without_unknown(self, real: Episodes) -> Episodes:
        """Replace each `<unk>` with a random rare token. Policies never generate it, so it would mark text as real."""
        unknown = self._special[real.ids] & real.written
        if self._rare is None or not unknown.any():
            return real
        stand_ins = self._rare[torch.randint(len(self._rare), real.ids.shape)]
        return replace(real, ids=torch.where(unknown, stand_ins, real.ids))
