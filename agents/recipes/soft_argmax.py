"""The guider paper's own training for style transfer (section 4 of Zhang et al. 2020)."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from textenv.agents.recipes.supervised import Batches, SupervisedTrainer
from textenv.backend.seeding import seeded
from textenv.episodes import Episodes
from textenv.metrics.intervals import Metrics
from textenv.networks import SentenceClassifier
from textenv.policies import GuidedRewriter

_BATCH, _RATE, _TEMPERATURE = 64, 2e-3, 1.5
"""At a temperature below 1, a policy that copies well gives the other style's words next to no gradient."""
_STYLE_WEIGHT, _ENTROPY_WEIGHT = 1.0, 1.0
_CODE_CLASSIFIER_SHARE = 0.1


class SoftArgmaxTrainer(SupervisedTrainer):
    """Keeps a policy reconstructing `real`, while its code loses the style and its rewrites gain the other one.

    For the first tenth of the updates only the code's classifier learns. It goes on learning after that, since the
    encoder would otherwise just move the style to where that classifier does not look.

    Args:
        policy: One that has learned to reconstruct.
        classifier: The trained style classifier, which is the discriminator.
        real: Sentences as the rewrites of themselves, in their own style.
    """

    def __init__(
        self, policy: GuidedRewriter, classifier: SentenceClassifier, real: Episodes, steps: int, seed: int
    ) -> None:
        self._policy, self._classifier = policy, classifier.eval().requires_grad_(False)
        self._real = real
        with seeded(seed, "code classifier"):
            self.code_classifier = nn.Linear(policy.hidden_size, policy.goal.size).to(policy.device)
        parameters = [*policy.parameters(), *self.code_classifier.parameters()]
        batches = Batches(real.lengths, _BATCH, seed + 1)
        super().__init__(
            "adversarial", parameters, batches, self.loss, steps=steps, learning_rate=_RATE, seed=seed, max_norm=5.0
        )

    def loss(self, step: int, rows: Tensor, weight: float) -> tuple[Tensor, Metrics]:
        """The sum of the code classifier's, reconstruction, entropy and style losses, and each by name."""
        policy, batch = self._policy, self._real[rows].trimmed().to(self._policy.device)
        with policy.autocast():
            code, styles = policy.encode(batch), batch.target_values.long()
            losses = {"code_classifier": functional.cross_entropy(self.code_classifier(code.detach()), styles)}
            if step >= _CODE_CLASSIFIER_SHARE * self.steps:
                likelihood = policy.train().likelihood(batch)
                policy.eval()
                losses["nll"] = likelihood.nll / len(batch)
                losses |= {name: loss / len(batch) for name, loss in likelihood.auxiliary.items()}
                losses["entropy"] = -_ENTROPY_WEIGHT * style_entropy(code, self.code_classifier)
                losses["style"] = _STYLE_WEIGHT * self._style_loss(batch, code)
        total = torch.stack([loss.float() for loss in losses.values()]).sum()
        return weight * total, {name: loss.item() for name, loss in losses.items()}

    def _style_loss(self, batch: Episodes, code: Tensor) -> Tensor:
        """The classifier's cross-entropy on each sentence rewritten in another style."""
        policy, count = self._policy, self._policy.goal.size
        others = (batch.target_values.long() + torch.randint(1, count, (len(batch),), device=batch.device)) % count
        label = policy.goal.features(replace(batch, targets=others.float()))
        tokens = policy.soft_argmax(policy.start_from(code, label), batch.seq_len + 1, _TEMPERATURE)
        before_end = ((tokens.argmax(-1) == policy.vocabulary.eos_id).cumsum(1) == 0).sum(1)
        return functional.cross_entropy(
            self._classifier.logits(tokens, (before_end + 1).clamp(max=tokens.shape[1])), others
        )


def style_entropy(code: Tensor, classifier: nn.Linear) -> Tensor:
    """The mean entropy of p(l | s_0(X)) for (B, width) codes. No gradient reaches the classifier."""
    log_p = functional.linear(code, classifier.weight.detach(), classifier.bias.detach()).float().log_softmax(1)
    return -(log_p.exp() * log_p).sum(1).mean()
