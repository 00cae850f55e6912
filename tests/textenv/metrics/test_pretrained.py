import math

import numpy as np
import pytest
import torch
import transformers
from scipy import linalg

from textenv.errors import InputError
from textenv.metrics.pretrained import Perplexity, SentenceEncoder, frechet_distance
from textenv.tasks.evaluation.generation import at_self_bleu

TEXTS = ["a happy cook washes a pot", "two", "the poet reads"]


def test_perplexity_equals_the_models_own_loss_one_text_at_a_time(language_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(language_model)
    model = transformers.AutoModelForCausalLM.from_pretrained(language_model).eval()
    rows = [torch.tensor([[tokenizer.eos_token_id, *tokenizer.encode(text)]]) for text in TEXTS]
    nll = sum(model(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in rows)
    expected = math.exp(nll / sum(ids.numel() - 1 for ids in rows))
    assert Perplexity(language_model)(TEXTS) == pytest.approx(expected, rel=1e-4)


def test_an_embedding_does_not_depend_on_the_rest_of_the_batch(language_model):
    encode = SentenceEncoder(language_model)
    np.testing.assert_allclose(encode(TEXTS), np.concatenate([encode([text]) for text in TEXTS]), atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_frechet_distance_equals_its_formula(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(50, 6)) @ rng.normal(size=(6, 6)), rng.normal(1, 2, size=(70, 6))
    cov_a, cov_b = np.cov(a.T), np.cov(b.T)
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(cov_a + cov_b - 2 * linalg.sqrtm(cov_a @ cov_b).real)
    assert frechet_distance(a, b) == pytest.approx(expected)
    assert frechet_distance(a, a) == pytest.approx(0, abs=1e-9)


def test_a_model_that_cannot_be_loaded_is_named(tmp_path):
    with pytest.raises(InputError, match=tmp_path.name):
        Perplexity(str(tmp_path))


def test_a_sweep_is_interpolated_and_never_extrapolated():
    sweep = [{"self_bleu_4": 0.7, "bleu_4": 0.4}, {"self_bleu_4": 0.5, "bleu_4": 0.3}]
    assert at_self_bleu(sweep, 0.55) == pytest.approx({"self_bleu_4": 0.55, "bleu_4": 0.325})
    assert at_self_bleu(sweep, 0.71) is None
