"""A ratio means something only if the peer does the same work, and does it correctly."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from textenv.policies import LstmPolicy
from textenv.scripts.speed import machine
from textenv.scripts.speed.plain import PlainLstm, PlainReinforce, sample_tokens
from textenv.tokenization.vocabulary import WordVocabulary

CPU = torch.device("cpu")


@pytest.fixture
def model():
    """Its batches and projections are small, so that there are several of each."""
    model = PlainLstm(20, 8, 0, CPU)
    model.batch_size, model.rows_per_projection = 30, 7
    return model


def test_the_plain_network_has_the_policys_shape(model):
    policy = LstmPolicy(WordVocabulary([f"w{index}" for index in range(17)]), 8)
    assert sorted(w.shape for w in model.parameters()) == sorted(w.shape for w in policy.parameters())


def test_the_plain_sampler_follows_the_probabilities():
    probabilities = torch.tensor([[0.2, 0.0, 0.7, 0.1]])
    assert_close(sample_tokens(probabilities, 20_000)[0].bincount() / 20_000, probabilities[0], atol=0.02, rtol=0)


def test_sampling_step_by_step_agrees_with_scoring_whole_texts(model):
    ids, log_probs = model.sample(35, 5, with_log_probs=True)
    assert_close(log_probs, model.log_probs(ids))


def test_the_gradient_in_parts_is_that_of_the_whole_batch(model):
    ids, weights = torch.randint(1, 20, (6, 5)), torch.randn(6, 5)
    ids[:3, 3:] = 0
    nll = functional.cross_entropy(model.logits(model(ids)).transpose(1, 2), ids, ignore_index=0, reduction="none")
    expected = torch.autograd.grad((nll * weights).sum(), list(model.parameters()))
    model.backward(ids, weights, padded=True)
    assert_close([weight.grad for weight in model.parameters()], list(expected))


def test_the_plain_update_leaves_the_embeddings_and_the_reference_alone(model):
    before, learner = model.output.weight.clone(), PlainReinforce(model, kl=0.5)
    assert learner.update(35, 5) == 35 * 5
    assert torch.equal(model.embedding.weight, learner.reference.embedding.weight)
    assert torch.equal(learner.reference.output.weight, before)
    assert not torch.equal(model.output.weight, before)


def test_the_machine_is_described():
    assert machine.describe_machine(CPU).endswith(f"{torch.get_num_threads()} thread(s), PyTorch {torch.__version__}")


def test_windows_has_no_peak(monkeypatch):
    monkeypatch.setattr(machine.sys, "platform", "win32")
    assert machine.peak_bytes(CPU) is None
