"""What every policy offers to the decoding loop and to the learners."""

import math
import sys
from abc import ABC, abstractmethod
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from textenv.backend.linear import cached_weights
from textenv.backend.precision import Precision, autocast, resolve_precision
from textenv.backend.seeding import seeded
from textenv.backend.softmax import PickedLogSoftmax, with_gradient_taken
from textenv.episodes import Episodes
from textenv.errors import InputError, require
from textenv.networks.goal import Goal
from textenv.states import State, advance_ragged
from textenv.tokenization.vocabulary import Vocabulary

_ROWS_PER_PROJECTION, _LOGITS_PER_PROJECTION = 384, 6_000_000
"""On a CPU, more would fall out of the cache, and take fresh pages from the system each time."""
_LOGITS_HELD = 2**27
"""A batch with more logits than this keeps none for the backward pass, which works them out again part by part."""


@dataclass(frozen=True)
class Likelihood:
    """How well a policy explains some real text.

    Attributes:
        nll: Negative log-likelihood in nats, summed over the batch. With a latent, an upper bound on it.
        tokens: How many tokens that covers: end tokens are counted, and words outside the vocabulary are not.
        auxiliary: Further losses that the policy's parts train on, by name, summed over the batch.
    """

    nll: Tensor
    tokens: Tensor
    auxiliary: dict[str, Tensor] = field(default_factory=dict)


class Policy(nn.Module, ABC):
    """A distribution over the next token, given the tokens so far and a latent that is drawn once for each episode.

    Attributes:
        config: The keywords that build this network again, for saving it.
        hidden_size: The size of the vector that a token is predicted from.
        latent_size: 0 if it has no latent.
        latent_scale: What the latents that it draws are multiplied by. It is not saved.
        precision: What it computes with. `"auto"` is float32 until an agent settles it. It is not saved.
        goal: What its targets mean, if it rewrites sources.
        pretrained: Whether it began as a pre-trained model, which needs fewer and smaller steps.
        caches: Whether its state holds every token so far, and is therefore costly to copy.
        reads_sources: Whether it has an encoder, and so needs a source even with no goal.
        has_static_steps: Whether `static_step` keeps the shapes of the state.
        graphs: Whether to compile decoding into CUDA graphs, where that can be done: see `replays`.
        episodes_per_batch: How many texts to write at a time on a CPU.
    """

    config: dict[str, Any]
    hidden_size: int
    latent_size = 0
    latent_scale = 1.0
    precision: Precision = "auto"
    pretrained = caches = graphs = reads_sources = False
    has_static_steps = True
    episodes_per_batch = 2048
    goal: Goal | None
    special: Tensor

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary, self.goal = vocabulary, None
        self.register_buffer("special", special_mask(vocabulary), persistent=False)

    @abstractmethod
    def start(self, latent: Tensor) -> State:
        """(B, latent_size) → the state before any token."""

    def begin(self, episodes: Episodes, latent: Tensor) -> State:
        """The state before any token of `episodes`. A policy that rewrites reads their sources and targets here."""
        return self.start(latent)

    @abstractmethod
    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        """(B, L) tokens → (B, L, hidden_size) that predicts the token after each, and the state after them all."""

    def prefill(self, episodes: Episodes, latent: Tensor) -> tuple[Tensor, State]:
        """Read all that `episodes` hold. Returns the (B, hidden_size) that predicts each next token, and the state."""
        inputs = self.inputs(episodes.ids)
        state = advance_ragged(
            self.begin(episodes, latent), episodes.lengths, lambda rows, n, part: self(inputs[rows, :n], part)[1]
        )
        return self.step(inputs.gather(1, episodes.lengths[:, None])[:, 0], state)

    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """Read one more token in each row, (B,). Returns what `prefill` does."""
        hidden, state = self(tokens[:, None], state)
        return hidden[:, 0], state

    def reserve(self, state: State, steps: int) -> tuple[State, int]:
        """A state for `static_step`, with room for some of the next `steps` tokens, and for how many."""
        return state, steps

    def static_step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """`step`, on a state that has room reserved. It may write into that state, which is then of no other use."""
        return self.step(tokens, state)

    @abstractmethod
    def logits(self, hidden: Tensor) -> Tensor:
        """(N, hidden_size) → (N, V), with −∞ at the special ids. Any of those that come last may be left off."""

    def all_logits(self, hidden: Tensor) -> Tensor:
        """The same in float32, with none left off."""
        logits = self.logits(hidden).float()
        missing = len(self.special) - logits.shape[-1]
        return torch.constant_pad_nd(logits, (0, missing), -torch.inf) if missing else logits

    def masked_logits(self, hidden: Tensor, allowed: Tensor | None) -> Tensor:
        """`logits`, with −∞ outside the (N, V) mask `allowed` if there is one. A mask of floats is added to them."""
        logits = self.logits(hidden)
        if allowed is not None and allowed.is_floating_point():
            return logits + allowed[:, : logits.shape[1]]
        return logits if allowed is None else logits.where(allowed[:, : logits.shape[1]], -torch.inf)

    def calibrate(self, train: Episodes, validation: Episodes) -> None:
        """Measure whatever the policy needs of real text once pre-training is over."""

    def freeze_for_rl(self) -> None:
        """Stop training the parts that a policy gradient would spoil."""

    def use_checkpointing(self) -> None:
        """From now on, recompute activations in the backward pass, to save memory."""
        raise InputError("Only a causal language model with no source can checkpoint. Use micro_batch_size= instead.")

    @property
    def device(self) -> torch.device:
        return self.special.device

    @property
    def head_is_frozen(self) -> bool:
        """Whether `logits` has no weight that is being trained."""
        return False

    def frozen_head(self) -> Tensor | None:
        """The (V, hidden_size) weight of `logits`, if that is a linear map and `head_is_frozen`."""
        return None

    @property
    def window(self) -> int:
        """The longest episode that it can write."""
        return sys.maxsize

    @property
    def replays(self) -> bool:
        """A graph needs fixed shapes, so finished rows stay in the batch."""
        return self.graphs and self.has_static_steps and not self.special.is_cpu

    @property
    def rows_per_projection(self) -> int:
        """The most tokens to project onto the vocabulary at a time."""
        special = self.special
        if special.is_cpu:
            return min(_ROWS_PER_PROJECTION, 1 + _LOGITS_PER_PROJECTION // special.shape[0])
        return _LOGITS_HELD // special.shape[0]

    def projections(self, hidden: Tensor, *others: Tensor | None) -> list[tuple[Any, ...]]:
        """`hidden` in even parts of at most that many rows, each with the same rows of `others`."""
        count = max(1, math.ceil(len(hidden) / self.rows_per_projection))
        parts = ([None] * count if each is None else each.tensor_split(count) for each in (hidden, *others))
        return list(zip(*parts, strict=True))

    def check_episodes(self, episodes: Episodes) -> None:
        """Refuse episodes of a kind that this policy cannot write."""
        rewrites = "This policy rewrites a source. Give it one, or use it in Simplify-v0 or Transfer-v0."
        require(episodes.sources is not None or not self.goal, rewrites)
        require(episodes.targets is None or self.goal, "This policy has no targets, and cannot rewrite a source.")
        require(
            (episodes.sources is not None) == (self.reads_sources or bool(self.goal)),
            f"This policy {'is' if self.reads_sources else 'is not'} an encoder-decoder. Give the env its name as "
            f"tokenizer=, or encoder_decoder={self.reads_sources}.",
        )
        require(episodes.seq_len <= self.window, f"This model writes at most {self.window} tokens. Lower max_length.")

    def use_precision(self, precision: Precision) -> None:
        """Compute with `precision` from now on. `"auto"` is settled by the size of the network and its device."""
        self.precision = resolve_precision(precision, self)

    def autocast(self) -> torch.autocast:
        """The context that gives this policy its `precision`."""
        return autocast(self.precision, self.device)

    def prior(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """(count, latent_size) latents to write from."""
        return torch.empty(count, 0, device=self.device)

    def inputs(self, ids: Tensor) -> Tensor:
        """(B, T) → (B, T + 1): `ids` after the token that starts every text."""
        return functional.pad(ids, (1, 0), value=self.vocabulary.eos_id)

    def hidden_states(self, episodes: Episodes, latent: Tensor) -> Tensor:
        """(B, T, hidden_size) what predicts each generated token. At a prompt or at padding it may be anything."""
        return self(self.inputs(episodes.ids)[:, :-1], self.begin(episodes, latent))[0]

    def log_probs(
        self,
        episodes: Episodes,
        latent: Tensor,
        actions: Tensor | None = None,
        temperature: float = 1.0,
        allowed: Tensor | None = None,
    ) -> Tensor:
        """(B, T) the log-probability of each generated token, or of `actions` in its place, and 0 elsewhere.

        With `allowed`, a (B, W, V) mask for each of the W steps after the prompts, it is among those tokens alone.
        """
        targets = episodes.ids if actions is None else actions

        def compute(rows: Tensor, bucket: Episodes) -> Tensor:
            hidden, scored, masks = self.hidden_states(bucket, latent[rows]), self.scored(bucket), None
            if allowed is not None:
                row, column = torch.nonzero(scored).unbind(1)
                masks = allowed[rows[row], column - bucket.prompt_lengths[row]]
            return self._log_probs(hidden, targets[rows, : bucket.seq_len], scored, temperature, masks)

        with self.autocast(), cached_weights():
            return episodes.per_token(compute)

    def frozen_copy(self) -> Any:
        """The reference of a KL penalty: this policy as it is now, with `log_probs` and a state dict."""
        return deepcopy(self).to(self.device)

    def scored(self, episodes: Episodes) -> Tensor:
        """(B, T) true at the written tokens that are in the vocabulary."""
        return episodes.written & ~self.special[episodes.ids]

    def likelihood(self, episodes: Episodes) -> Likelihood:
        """Equation 1 on real text."""
        return Likelihood(-self.log_probs(episodes, self.prior(len(episodes))).sum(), self.scored(episodes).sum())

    @torch.no_grad()
    def held_out_nll(self, episodes: Episodes) -> float:
        """Nats per token, without dropout and the same on every call. With a latent it is an upper bound."""
        training = self.training
        self.eval()
        with seeded(0):
            parts = [self.likelihood(bucket.to(self.device)) for _, bucket in episodes.to("cpu").buckets()]
        self.train(training)
        return float(sum(part.nll for part in parts) / sum(part.tokens for part in parts))

    def _log_probs(
        self, hidden: Tensor, targets: Tensor, mask: Tensor, temperature: float = 1.0, allowed: Tensor | None = None
    ) -> Tensor:
        """Only the tokens in `mask` are projected onto the vocabulary, which is most of a policy's work."""
        places = torch.nonzero(mask.flatten())[:, 0]
        hidden, targets = hidden.flatten(0, 1).index_select(0, places), targets.flatten()[places]
        pick = partial(self._pick, temperature)
        if hidden.requires_grad and self.head_is_frozen:
            pick = partial(with_gradient_taken, pick)
        elif len(places) * len(self.special) > _LOGITS_HELD:
            pick = partial(checkpoint, pick, use_reentrant=False)
        picked = torch.cat([pick(*part) for part in self.projections(hidden, targets, allowed)])
        return picked.new_zeros(mask.numel()).index_copy(0, places, picked).view_as(mask)

    def _pick(self, temperature: float, hidden: Tensor, ids: Tensor, allowed: Tensor | None) -> Tensor:
        logits = self.masked_logits(hidden, allowed)
        return PickedLogSoftmax.apply(logits if temperature == 1 else logits.float() / temperature, ids)


def special_mask(vocabulary: Vocabulary) -> Tensor:
    """(V,) true at the ids that no policy may write."""
    mask = torch.zeros(len(vocabulary), dtype=torch.bool)
    mask[list(vocabulary.special_ids)] = True
    return mask
