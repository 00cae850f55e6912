"""Each equation of the guider paper, against a slow and literal version of it."""

import pytest
import torch
from torch import distributions
from torch.nn import functional
from torch.testing import assert_close

from textenv.episodes import Episodes
from textenv.networks.guider import guider_objective
from textenv.networks.latent import gaussian_kl
from textenv.policies import LstmPolicy
from textenv.policies.decoding import generate
from textenv.rewards import GuiderMatching


@pytest.fixture
def policy(run):
    return run.policy()


@pytest.fixture
def real(run):
    texts = ["a happy cook washes a pot in the kitchen.", "two poets", "", "the the the the the the the"]
    return Episodes.from_texts(run.vocabulary, texts)


def cos(a, b):
    return torch.dot(a, b) / (a.norm() * b.norm()) if min(a.norm(), b.norm()) > 1e-3 else torch.tensor(0.0)


def enc(encoder, prefix):
    """Enc(Y_1..t) from nothing: convolve, take the maximum over time, standardise."""
    embedded = encoder.embedding(torch.tensor([encoder.eos_id] * 3 + prefix))
    kernel = encoder.convolution.weight.view(encoder.width, 3, encoder.width).transpose(1, 2)
    pooled = functional.conv1d(embedded.T, kernel, encoder.convolution.bias).relu().amax(1)
    return (pooled - encoder.mean) / (encoder.variance + 1e-4).sqrt()


def cell(recurrence, x, state):
    lstm, (h, c) = recurrence.lstm, state
    i, f, g, o = (lstm.weight_ih_l0 @ x + lstm.bias_ih_l0 + lstm.weight_hh_l0 @ h + lstm.bias_hh_l0).chunk(4)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def forecast(guider, tokens, latent):
    """f_0 to f_T, and G(s_(t-1), f_t) for each."""
    features = [enc(guider.encoder, tokens[:t]) for t in range(len(tokens) + 1)]
    state, predictions = guider.initial(latent).chunk(2), []
    for feature in features:
        state = cell(guider.recurrence, feature, state)
        predictions.append(guider.head(state[0]))
    return features, predictions


def rows(episodes):
    return [ids[:length] for ids, length in zip(episodes.ids.tolist(), episodes.lengths.tolist(), strict=True)]


def test_equations_1_and_5_to_7_the_gated_decoder(policy, real):
    latents = policy.prior(len(real))
    fast = policy.log_probs(real, latents)
    for row, (tokens, latent) in enumerate(zip(rows(real), latents, strict=True)):
        _, predictions = forecast(policy.guider, tokens, latent)
        state, previous = policy.initial(latent).chunk(2), policy.vocabulary.eos_id
        for t, token in enumerate(tokens):
            state = cell(policy.decoder, policy.embed(torch.tensor(previous)), state)
            logits = policy.embedding.weight @ (policy.output(state[0]) * policy.gate(predictions[t])) + policy.bias
            logits[list(policy.vocabulary.special_ids)] = -torch.inf
            assert_close(fast[row, t], logits.log_softmax(0)[token], atol=1e-4, rtol=1e-4)
            previous = token
        assert not fast[row, len(tokens) :].any()


def test_equation_8_the_guider_objective(policy, real):
    guider, latents, c = policy.guider, policy.prior(len(real)), policy.guider.horizon
    features, predictions, _ = guider(policy.inputs(real.ids), guider.start(latents))
    fast = guider_objective(features, predictions[:, :-1], real.lengths, c)
    for row, (tokens, latent) in enumerate(zip(rows(real), latents, strict=True)):
        f, g = forecast(guider, tokens, latent)
        for t in range(len(tokens)):
            ahead = f[min(t + c, len(tokens))]
            assert_close(fast[row, t], cos(ahead, g[t]) + cos(ahead - f[t], g[t] - f[t]), atol=1e-3, rtol=0)


def test_the_feature_matching_reward(policy, real):
    fast, c = GuiderMatching(policy, centred=False).score(real).token_rewards, policy.guider.horizon
    for row, tokens in enumerate(rows(real)):
        f, g = forecast(policy.guider, tokens, torch.zeros(policy.latent_size))
        for t in range(1, len(tokens) + 1):
            predicted, earlier = g[max(t - c, 0)], [f[max(t - i, 0)] for i in range(1, c + 1)]
            slow = sum(cos(f[t], predicted) + cos(f[t] - before, predicted - before) for before in earlier) / (2 * c)
            assert_close(fast[row, t - 1], slow.detach(), atol=1e-3, rtol=0)


def test_the_latent_kl():
    mean, log_variance = torch.randn(2, 5, 3)
    exact = distributions.kl_divergence(
        distributions.Normal(mean, (log_variance / 2).exp()), distributions.Normal(0, 1)
    )
    assert_close(gaussian_kl(mean, log_variance), exact.sum(1))


def test_the_held_out_bound_is_above_the_marginal_likelihood_and_close_to_it(policy, corpus):
    real = Episodes.from_texts(policy.vocabulary, corpus.test)
    with torch.no_grad():
        given_latent = torch.stack([policy.log_probs(real, policy.prior(len(real))).sum(1) for _ in range(64)])
    marginal = -(given_latent.logsumexp(0) - torch.tensor(64).log()).sum() / real.lengths.sum()
    assert marginal - 0.01 < policy.held_out_nll(real) < marginal + 0.1


def test_noise_gives_each_kind_of_sentence_as_often_as_the_data_has_it(run, corpus):
    texts = generate(run.policy("pretrained"), [""] * 4000, run.max_length).texts
    for kind in ("in the", "kitchen", "two"):
        ours, real = (sum(kind in text[:6] or kind in text[-8:] for text in x) / len(x) for x in (texts, corpus.train))
        assert ours == pytest.approx(real, abs=0.05)


def test_the_guiders_objective_trains_the_guider_and_never_the_encoder(policy, real):
    policy.train().likelihood(real).auxiliary["guider"].backward()
    assert policy.guider.head.weight.grad.any()
    assert all(weight.grad is None for weight in policy.guider.encoder.parameters())


def test_words_outside_the_vocabulary_are_not_scored(run):
    policy = LstmPolicy(run.vocabulary, 8)
    likelihood = policy.likelihood(Episodes.from_texts(run.vocabulary, ["a zebra reads"]))
    assert likelihood.tokens == 3
    assert likelihood.nll.isfinite()


def test_a_large_batch_sorted_by_length_gives_what_each_text_gives_alone(policy, run, corpus):
    real = Episodes.from_texts(run.vocabulary, [text[: index % 60] for index, text in enumerate(corpus.train[:70])])
    network, latents = run.discriminator(), policy.prior(len(real))
    alone = [policy.log_probs(real[row : row + 1], latents[row : row + 1]) for row in range(len(real))]
    assert_close(policy.log_probs(real, latents), torch.cat(alone), atol=1e-4, rtol=0)
    assert_close(network(real), torch.cat([network(one) for one in real.batches(1)]))


@pytest.mark.parametrize("held", [2**27, 1000])
def test_log_probs_and_their_gradient_equal_cross_entropys(run, corpus, monkeypatch, held):
    monkeypatch.setattr("textenv.policies.base._LOGITS_HELD", held)
    policy, real = run.policy(), Episodes.from_texts(run.vocabulary, corpus.train[:120])
    latent, weights, kept = policy.prior(120), torch.randn(real.ids.shape), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.shape) or tensor, lambda x: x):
        ours = (policy.log_probs(real, latent) * weights).sum()
    logits = policy.logits(policy(policy.inputs(real.ids)[:, :-1], policy.start(latent))[0])[real.written]
    slow = -(
        torch.nn.functional.cross_entropy(logits, real.ids[real.written], reduction="none") * weights[real.written]
    ).sum()
    gradients = (torch.autograd.grad(total, policy.output.weight) for total in (ours, slow))
    torch.testing.assert_close((ours, next(gradients)), (slow, next(gradients)), atol=1e-3, rtol=1e-3)
    assert any(len(shape) == 2 and shape[1] == len(run.vocabulary) for shape in kept) == (held > 1000)


def test_bfloat16_gives_nearly_the_same_likelihood(run, corpus):
    policy, real = run.policy(), Episodes.from_texts(run.vocabulary, corpus.train[:40])
    exact = policy.log_probs(real, latent := policy.prior(40))
    policy.precision = "bfloat16"
    assert 0 < (policy.log_probs(real, latent) - exact).abs().mean() < 0.02
