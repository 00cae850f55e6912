"""The guided LSTM started from a source: the guider paper's conditional generation."""

import torch
from torch import Tensor, nn

from textenv.episodes import Episodes
from textenv.networks.goal import Goal
from textenv.networks.guider import HORIZON, Guider
from textenv.networks.layers import Recurrence
from textenv.policies.base import Likelihood
from textenv.policies.guided import plan_ahead_gate
from textenv.policies.lstm import LstmPolicy
from textenv.states import State
from textenv.tokenization.vocabulary import Vocabulary


class GuidedRewriter(LstmPolicy):
    """An LSTM encoder-decoder, gated by a guider that is conditioned on the target (equations 9 and 10).

    The `code` is the source's encoding, s_0(X). For a level, the guider starts from the code and the target. For a
    style, it starts from the label alone, so it controls only the style. With `guided` false there is no guider, and
    the target is added to the code. The state is the code, then the decoder's state, then the guider's.
    """

    goal: Goal

    def __init__(
        self, vocabulary: Vocabulary, goal: Goal, width: int = 256, dropout: float = 0.1, guided: bool = True
    ) -> None:
        super().__init__(vocabulary, width, dropout)
        self.config |= {"goal": goal, "guided": guided}
        self.goal, self.guided = goal, guided
        self.encoder, self.initial = Recurrence(width, width), nn.Linear(width, 2 * width)
        if guided:
            features, code = (width + 1) // 2, 0 if goal.names else width
            self.guider, self.gate = (
                Guider(vocabulary, features, code, HORIZON, goal.size),
                plan_ahead_gate(features, width),
            )
        else:
            self.label = nn.Linear(goal.size, width)

    def encode(self, episodes: Episodes) -> Tensor:
        """Encode each source as (B, hidden_size), in reverse order so that its first words are the most recent."""
        sources = episodes.source_ids
        last = episodes.source_lengths[:, None] - 1
        backwards = sources.gather(1, (last - torch.arange(int(last.max()) + 1, device=last.device)).clamp(min=0))
        outputs, _ = self.encoder(self.dropout(self.embed(backwards)), super().start(last.float()))
        return outputs.take_along_dim(last[..., None], dim=1)[:, 0].float()

    def start(self, latent: Tensor) -> State:
        return self.start_from(
            latent.new_zeros(len(latent), self.hidden_size), latent.new_zeros(len(latent), self.goal.size)
        )

    def begin(self, episodes: Episodes, latent: Tensor) -> State:
        return self.start_from(self.encode(episodes), self.goal.features(episodes))

    def start_from(self, code: Tensor, label: Tensor) -> State:
        if not self.guided:
            code = code + self.label(label)
        guider = self.guider.start(code[:, : self.guider.latent_size].detach(), label) if self.guided else ()
        return code, *self.initial(code).float().chunk(2, dim=1), *guider

    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        """The source's encoding is added to every input, so that it is not forgotten."""
        outputs, decoder_state = self.decoder(self.dropout(self.embed(ids)) + state[0][:, None], state[1:3])
        hidden, guider_state = self._gated(self.output(self.dropout(outputs)), ids, state[3:])
        return hidden, (state[0], *decoder_state, *guider_state)

    def likelihood(self, episodes: Episodes) -> Likelihood:
        """Compute the NLL and, while the guider is training, its losses."""
        likelihood = super().likelihood(episodes)
        if self.guided and self.training and self.guider.head.weight.requires_grad:
            guider, inputs = self.guider, self.inputs(episodes.ids)
            features, predictions, _ = guider(inputs, self.begin(episodes, self.prior(len(episodes)))[3:])
            likelihood.auxiliary.update(guider.losses(episodes, inputs, features, predictions[:, :-1]))
        return likelihood

    def calibrate(self, train: Episodes, validation: Episodes) -> None:
        if self.guided:
            self.guider.calibrate(validation, self.goal)

    def freeze_for_rl(self) -> None:
        super().freeze_for_rl()
        if self.guided:
            self.guider.requires_grad_(False)

    def _gated(self, hidden: Tensor, ids: Tensor, state: State) -> tuple[Tensor, State]:
        if not self.guided:
            return hidden, state
        _, predictions, state = self.guider(ids, state)
        return hidden * self.gate(predictions), state
