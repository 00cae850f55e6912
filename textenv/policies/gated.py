"""The guider GAN's generator, with a pre-trained language model in the LSTM's place."""

from torch import Tensor

from textenv.backend.precision import Precision, autocast
from textenv.episodes import Episodes
from textenv.networks.guider import HORIZON, Guider
from textenv.policies.base import Policy
from textenv.policies.causal import CausalPolicy
from textenv.policies.guided import plan_ahead_gate
from textenv.states import State, advance_ragged
from textenv.tokenization.vocabulary import Vocabulary

_GUIDER_PARTS = 4


class GatedPolicy(Policy):
    """A causal model whose last hidden state is gated by a guider's prediction (equations 5 to 7). It has no latent.

    The guider is trained beforehand. The state is the guider's, then the model's.
    """

    pretrained = caches = True
    has_static_steps = False
    episodes_per_batch = CausalPolicy.episodes_per_batch

    def __init__(self, vocabulary: Vocabulary, decoder: CausalPolicy, feature_width: int = 128) -> None:
        super().__init__(vocabulary)
        self.config = {"decoder": decoder, "feature_width": feature_width}
        self.decoder, self.hidden_size = decoder, decoder.hidden_size
        self.guider = Guider(vocabulary, feature_width, 0, HORIZON).requires_grad_(False)
        self.gate = plan_ahead_gate(feature_width, self.hidden_size)

    def start(self, latent: Tensor) -> State:
        with autocast("float32", self.device):
            return *self.guider.start(latent), *self.decoder.start(latent)

    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        gate, guider_state = self._gate(ids, state[:_GUIDER_PARTS])
        hidden, decoder_state = self.decoder(ids, state[_GUIDER_PARTS:])
        return hidden * gate, (*guider_state, *decoder_state)

    def prefill(self, episodes: Episodes, latent: Tensor) -> tuple[Tensor, State]:
        inputs, first = self.inputs(episodes.ids), self.start(latent)[:_GUIDER_PARTS]
        before = advance_ragged(first, episodes.lengths, lambda rows, n, part: self._gate(inputs[rows, :n], part)[1])
        gate, guider_state = self._gate(inputs.gather(1, episodes.lengths[:, None]), before)
        hidden, decoder_state = self.decoder.prefill(episodes, latent)
        return hidden * gate[:, 0], (*guider_state, *decoder_state)

    def reserve(self, state: State, steps: int) -> tuple[State, int]:
        decoder_state, steps = self.decoder.reserve(state[_GUIDER_PARTS:], steps)
        return (*state[:_GUIDER_PARTS], *decoder_state), steps

    def static_step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        gate, guider_state = self._gate(tokens[:, None], state[:_GUIDER_PARTS])
        hidden, decoder_state = self.decoder.static_step(tokens, state[_GUIDER_PARTS:])
        return hidden * gate[:, 0], (*guider_state, *decoder_state)

    def hidden_states(self, episodes: Episodes, latent: Tensor) -> Tensor:
        gate, _ = self._gate(self.inputs(episodes.ids)[:, :-1], self.start(latent)[:_GUIDER_PARTS])
        return self.decoder.hidden_states(episodes, latent) * gate

    def logits(self, hidden: Tensor) -> Tensor:
        return self.decoder.logits(hidden)

    def calibrate(self, train: Episodes, validation: Episodes) -> None:
        self.guider.calibrate(validation)

    def freeze_for_rl(self) -> None:
        self.decoder.freeze_for_rl()

    def use_precision(self, precision: Precision) -> None:
        super().use_precision(precision)
        self.decoder.use_precision(self.precision)

    def use_checkpointing(self) -> None:
        self.decoder.use_checkpointing()

    @property
    def head_is_frozen(self) -> bool:
        return self.decoder.head_is_frozen

    def frozen_head(self) -> Tensor | None:
        return self.decoder.frozen_head()

    @property
    def window(self) -> int:
        return self.decoder.window

    def _gate(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        """In float32: the gate stays near 1, where bfloat16 would round away most of what it learns."""
        with autocast("float32", self.device):
            _, predictions, state = self.guider(ids, state)
            return self.gate(predictions), state
