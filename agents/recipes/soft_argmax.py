"""The guider paper's own training for style transfer (section 4 of Zhang et al. 2020)."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from textenv.agents.recipes.supervised import Batches, SupervisedTrainer
from textenv.episodes import Episodes
from textenv.metrics.intervals import Metrics
from textenv.networks import SentenceClassifier
from textenv.policies import StyleRewriter
from textenv.policies.decoding import complete

_BATCH, _RATE, _TEMPERATURE = 64, 2e-3, 1.5
"""At a temperature below 1, a policy that copies well gives the other style's words next to no gradient."""
_STYLE_WEIGHT, _REGULARISER_WEIGHT = 2.0, 8.0
"""Beside the negative log-likelihood of a whole sentence."""
_SHARE_BEFORE_STYLE = 0.3


class SoftArgmaxTrainer(SupervisedTrainer):
    """Keeps a policy reconstructing `real`, while its code loses the style and its rewrites gain the other one.

    The rewrites are judged only once the code has begun to leave words out. Before that, the cheapest way to sway the
    classifier is to garble the words that the decoder is least sure of.

    Args:
        policy: One that has learned to reconstruct.
        classifier: The trained style classifier, which is both the discriminator and the regulariser's p.
        real: Sentences as the rewrites of themselves, in their own style.
    """

    def __init__(
        self, policy: StyleRewriter, classifier: SentenceClassifier, real: Episodes, steps: int, seed: int
    ) -> None:
        self._policy, self._classifier, self._real = policy, classifier.eval().requires_grad_(False), real
        policy.selector.requires_grad_()
        if policy.guided:
            policy.guider.encoder.requires_grad_(False)
        parameters, batches = policy.parameters(), Batches(real.lengths, _BATCH, seed + 1)
        super().__init__(
            "adversarial", parameters, batches, self.loss, steps=steps, learning_rate=_RATE, seed=seed, max_norm=5.0
        )

    def loss(self, step: int, rows: Tensor, weight: float) -> tuple[Tensor, Metrics]:
        """The sum of the reconstruction loss, the regulariser and the style loss, and each by name."""
        policy, classifier = self._policy, self._classifier
        batch = self._real[rows].trimmed().to(policy.device)
        with policy.autocast():
            losses = {"nll": -policy.train().log_probs(batch, policy.prior(len(batch))).sum() / len(batch)}
            ids, kept = policy.eval().selection(batch)
            logits = classifier.logits(classifier.embedding(ids) * kept[..., None], batch.source_lengths + 1)
            losses["regulariser"] = _REGULARISER_WEIGHT * style_divergence(logits)
            if step >= _SHARE_BEFORE_STYLE * self.steps:
                losses["style"] = _STYLE_WEIGHT * self._style_loss(batch)
        total = torch.stack([loss.float() for loss in losses.values()]).sum()
        return weight * total, {name: loss.item() for name, loss in losses.items()}

    def _style_loss(self, batch: Episodes) -> Tensor:
        """The classifier's cross-entropy on each sentence rewritten in another style."""
        policy, count = self._policy, self._policy.goal.size
        others = (batch.target_values.long() + torch.randint(1, count, (len(batch),), device=batch.device)) % count
        blank = batch.ids.new_full((len(batch), batch.seq_len + 1), policy.vocabulary.pad_id)
        start = replace(batch, ids=blank, lengths=batch.prompt_lengths, targets=others.float())
        rewrites = complete(policy, start, temperature=0).trimmed()
        embeddings = soft_argmax(policy, rewrites, self._classifier.embedding.weight, _TEMPERATURE)
        return functional.cross_entropy(self._classifier.logits(embeddings, rewrites.lengths), others)


def soft_argmax(policy: StyleRewriter, greedy: Episodes, table: Tensor, temperature: float) -> Tensor:
    """(B, T, width) each token's row of `table`, with the gradient of the mean row under the policy's softmax.

    No gradient reaches the code, which must not learn to carry a style again.
    """
    with torch.no_grad():
        code = policy.encode(greedy)
    hidden, _ = policy(policy.inputs(greedy.ids)[:, :-1], policy.start_from(code, policy.goal.features(greedy)))
    soft = ((policy.logits(hidden[greedy.written]).float() / temperature).softmax(-1) @ table).float()
    return table[greedy.ids].index_put((greedy.written,), soft - soft.detach(), accumulate=True)


def style_divergence(logits: Tensor) -> Tensor:
    """The mean KL from the uniform distribution to p(l | s_0(X)), for (B, styles) logits.

    It is 0 where p's entropy is highest. Unlike the entropy, it still has a gradient where p is sure.
    """
    log_p = logits.float().log_softmax(1)
    return functional.kl_div(log_p, torch.full_like(log_p, 1 / log_p.shape[1]), reduction="batchmean")
