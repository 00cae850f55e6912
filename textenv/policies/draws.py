"""Keeping the sampler's work, so that a policy-gradient loss does not run the output layer a second time."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from textenv.backend.linear import linear
from textenv.episodes import Episodes
from textenv.policies.base import Policy

_ROWS_PER_PRODUCT = 96
"""Steps of fewer rows wait for later ones, since a product with the output layer reads all of it."""


@dataclass(frozen=True)
class Draws:
    """What is known of each sampled token. It holds until the policy's weights change.

    Attributes:
        log_probs: (B, T) its log-probability, and 0 where nothing was sampled.
        gradients: (B, T, hidden_size) the gradient of that, with respect to the hidden state that it was sampled from.
    """

    log_probs: Tensor
    gradients: Tensor

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(self.log_probs[rows], self.gradients[rows])

    def with_gradient(self, policy: Policy, episodes: Episodes, latent: Tensor) -> Tensor:
        """`log_probs`, as a function of the weights below the output layer."""

        def change(rows: Tensor, bucket: Episodes) -> Tensor:
            hidden = policy.hidden_states(bucket, latent[rows])
            along = (hidden * self.gradients[:, : bucket.seq_len].index_select(0, rows)).sum(2)
            return (along - along.detach()).where(bucket.written, 0)

        with policy.autocast():
            return self.log_probs + episodes.per_token(change)


class Recorder:
    """Collects `Draws` while a policy with a `frozen_head` W decodes.

    With probabilities p, the gradient of a token y's log-probability is (onehot(y) − p) W / temperature.
    """

    def __init__(self, policy: Policy, head: Tensor, temperature: float) -> None:
        self._policy, self._head, self._temperature = policy, head, temperature
        self._rows, self._chosen, self._errors, self._products = (list[Tensor]() for _ in range(4))

    def begin_step(self, rows: Tensor) -> None:
        """The next draws are for these rows, in order."""
        self._rows.append(rows)

    def add(self, probabilities: Tensor, tokens: Tensor) -> None:
        """Take the (N, 1) tokens that were drawn from (N, V) `probabilities`, which are overwritten."""
        self._chosen.append(chosen := probabilities.gather(1, tokens))
        self._errors.append(probabilities.scatter_(1, tokens, chosen - 1))
        if sum(part.shape[0] for part in self._errors) >= _ROWS_PER_PRODUCT:
            self._multiply()

    def draws(self, episodes: Episodes) -> Draws:
        """Lay out all that was drawn as the finished `episodes` are, trimmed."""
        self._multiply()
        rows, episodes = torch.cat(self._rows), episodes.trimmed()
        steps = torch.cat([torch.full_like(each, step) for step, each in enumerate(self._rows)])
        # A row that has ended can stay in the batch for a while. Its later draws go to a spare column.
        columns = episodes.prompt_lengths[rows] + steps
        places = rows, columns.where(columns < episodes.lengths[rows], episodes.seq_len)

        def laid_out(values: Tensor) -> Tensor:
            table = values.new_zeros(len(episodes), episodes.seq_len + 1, *values.shape[1:])
            return table.index_put_(places, values)[:, :-1]

        gradients = torch.cat(self._products).float().div_(-self._temperature)
        return Draws(laid_out(torch.cat(self._chosen)[:, 0].log()), laid_out(gradients))

    def _multiply(self) -> None:
        if self._errors:
            errors = torch.cat(self._errors) if len(self._errors) > 1 else self._errors[0]
            with self._policy.autocast():
                self._products.append(linear(errors, self._head.T, None))
            self._errors.clear()
