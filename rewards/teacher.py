"""On-policy distillation: a reward for generating as another language model would."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from textenv.backend.precision import Precision
from textenv.episodes import Episodes
from textenv.errors import InputError, require
from textenv.plugins import Chunk, DenseReward
from textenv.plugins.base import checked_discount
from textenv.runs.loading import load_policy, load_vocabulary
from textenv.states import State, advance_ragged
from textenv.tokenization.vocabulary import Vocabulary


class Teacher(DenseReward):
    """Each token's log-probability under `model`, less the policy's own. The mean return is −KL(policy ‖ teacher).

    An env does not know the policy, so it pays the first term, and the agent adds the second: see `log_prob_weight`.

    Args:
        model: A run folder, a policy, or a Hugging Face model. It must have the env's vocabulary.
        discount: With 0, each choice moves towards the teacher's after the same prefix. With 1, the gradient is that of
            the KL between whole texts, and noisier. The teacher itself is the optimum of both.
        tokenizer: The model's tokenizer, if the model is given as an object.
        precision: Of the teacher's matrix products.
    """

    log_prob_weight = -1.0
    unsafe_in_product = "it is a log-probability, so add it instead."

    def __init__(
        self, model: Any, *, discount: float = 0.0, tokenizer: Any = None, precision: Precision = "float32"
    ) -> None:
        self.discount, vocabulary = checked_discount(discount), tokenizer and load_vocabulary(tokenizer)
        require(vocabulary or not hasattr(model, "generate"), "A teacher that is a model object needs its tokenizer=.")
        # A copy, since an agent trains a policy in place.
        self.network = load_policy(deepcopy(model) if isinstance(model, nn.Module) else model, vocabulary=vocabulary)
        self.network.eval().requires_grad_(False).use_precision(precision)

    def prepare(self, vocabulary: Vocabulary, device: torch.device) -> None:
        own = self.network.vocabulary
        require(
            vocabulary == own and set(own.special_ids) <= set(vocabulary.special_ids),
            "The teacher has another vocabulary than the env, so it cannot score the policy's tokens. "
            "Choose a teacher with the policy's tokenizer, or use the `fluency` reward, which reads text.",
        )
        if self.network.device != device:
            self.network.to(device)

    def check(self, starts: Episodes) -> None:
        try:
            self.network.check_episodes(starts)
        except InputError as error:
            raise InputError(f"The teacher cannot act in this env. {error}") from error

    def values(self, episodes: Episodes) -> Tensor:
        """In one pass, as a policy scores its own episodes."""
        with self._running_on(episodes):
            values = self.network.log_probs(episodes, self._latent(episodes))
        self.check_finite(values.sum())
        return values

    def start(self, episodes: Episodes) -> State:
        """What predicts the first token, and the teacher's state. It reads the prompts here, as a policy does."""
        starts = replace(episodes, lengths=episodes.prompt_lengths)
        if starts.sources is not None:  # Until an env is reset its sources are empty, which no encoder can read.
            empty = (starts.source_lengths == 0)[:, None] & (starts.positions == 0)
            starts = replace(starts, sources=starts.sources.masked_fill(empty, starts.vocabulary.eos_id))
        hidden, state = self.network.prefill(starts, self._latent(starts))
        return hidden, *state

    def advance(self, chunk: Chunk, state: State) -> tuple[Tensor, State]:
        network, values = self.network, torch.zeros_like(chunk.ids, dtype=torch.float32)

        def read(rows: Tensor, count: int, before: State) -> State:
            ids = chunk.ids[rows, -count:]
            hidden, after = network(ids, before[1:])
            predictors = torch.cat([before[0][:, None], hidden[:, :-1]], dim=1)
            values[rows, -count:] = self._log_probs(predictors.flatten(0, 1), ids.flatten()).view_as(ids)
            return hidden[:, -1], *after

        after_prompt = chunk.positions >= chunk.episodes.prompt_lengths[:, None]
        return values, advance_ragged(state, after_prompt.sum(1), read)

    def _log_probs(self, hidden: Tensor, ids: Tensor) -> Tensor:
        """(N, hidden_size), (N,) → (N,), with 0 at the special ids."""
        network = self.network
        parts = network.projections(hidden, ids[:, None])
        picked = torch.cat([network.all_logits(part).log_softmax(1).gather(1, tokens) for part, tokens in parts])
        return picked[:, 0].masked_fill(network.special[ids], 0.0)

    def _latent(self, episodes: Episodes) -> Tensor:
        """Always 0, so that the reward depends on the episode alone."""
        return torch.zeros(len(episodes), self.network.latent_size, device=episodes.device)
