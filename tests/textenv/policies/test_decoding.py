from collections import Counter
from itertools import product

import pytest
import torch

from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.policies import GuidedPolicy, LstmPolicy
from textenv.policies.decoding import choose, generate
from textenv.policies.sampling import draw, invert_cdf
from textenv.tokenization.vocabulary import WordVocabulary


def assert_drawn_from(counts, probabilities):
    """Pearson's statistic is within five standard deviations of its mean, and nothing impossible was drawn."""
    expected, possible = probabilities * counts.sum(), probabilities > 0
    assert counts[~possible].sum() == 0
    statistic, freedom = ((counts - expected)[possible].square() / expected[possible]).sum(), possible.sum() - 1
    assert statistic < freedom + 5 * (2 * freedom).sqrt()


@pytest.mark.parametrize(("size", "temperature"), [(3, 1), (16, 1), (17, 0.7), (256, 1.5), (1003, 1), (5000, 1)])
def test_draw_follows_the_softmax(size, temperature):
    logits = torch.randn(size) / 2
    logits[::3] = -torch.inf
    draws = torch.cat([draw(logits.expand(500, -1), temperature, count=2).flatten() for _ in range(100)])
    assert_drawn_from(torch.bincount(draws, minlength=size), (logits / temperature).softmax(-1))


@pytest.mark.parametrize("uniform", [2.0**-24, 0.5, 1.0])
def test_the_ends_of_the_unit_interval_never_pick_a_masked_column(uniform):
    weights = torch.rand(2000, 50) ** 20 * (torch.rand(2000, 50) < 0.3)
    weights[:, 25], weights[:, 0], weights[:, -1] = 1e-3, 0, 0
    assert (weights.gather(1, invert_cdf(weights, torch.full((2000, 1), uniform))[:, None]) > 0).all()


def test_whole_texts_are_distributed_as_in_the_usual_loop():
    vocabulary = WordVocabulary(["a", "b"])
    policy = LstmPolicy(vocabulary, 8).eval()
    policy.output.weight.data *= 10
    texts = [words for length in range(4) for words in product("ab", repeat=length)]
    probabilities = torch.ones(len(texts))
    for index, words in enumerate(texts):
        previous, state = vocabulary.eos_id, policy.start(torch.empty(1, 0))
        for token in [*vocabulary.encode(" ".join(words)), vocabulary.eos_id][:3]:
            hidden, state = policy(torch.tensor([[previous]]), state)
            probabilities[index] *= policy.logits(hidden[:, 0]).softmax(-1)[0, token].item()
            previous = token
    counts = Counter(generate(policy, [""] * 50_000, 3).texts)
    assert probabilities.sum() == pytest.approx(1, abs=1e-5)
    assert counts.total() == sum(counts[" ".join(words)] for words in texts)
    assert_drawn_from(torch.tensor([counts[" ".join(words)] for words in texts]), probabilities)


def test_a_batch_of_ragged_prompts_gives_what_each_gives_alone(run):
    policy, prompts = run.policy(), ["", "two", "a happy cook", "the", "the sad poet reads a novel in the"]
    together = generate(policy, prompts, 10, temperature=0)
    assert together.texts == [generate(policy, [prompt], 10, temperature=0).texts[0] for prompt in prompts]
    assert together.prompts == prompts


@pytest.mark.parametrize("temperature", [-1, float("nan"), float("inf")])
def test_an_impossible_temperature_is_refused(run, temperature):
    with pytest.raises(InputError, match="temperature"):
        generate(run.policy(), [""], 5, temperature=temperature)


@pytest.mark.parametrize("network", [LstmPolicy, GuidedPolicy])
def test_a_decoding_step_never_waits_for_the_device(network):
    policy = network(WordVocabulary(list("abc")), 8).to("meta").eval()
    hidden, _ = policy.static_step(torch.ones(5, dtype=torch.long, device="meta"), policy.start(policy.prior(5)))
    tokens = choose(policy, hidden, 1, None)
    assert (tokens.device.type, tokens.shape) == ("meta", (5, 1))


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu(run, corpus):
    prompts = ["", "two", "a happy cook"]
    on_cpu, on_gpu = run.policy(), run.policy().cuda()
    assert generate(on_gpu, prompts, 12, temperature=0).texts == generate(on_cpu, prompts, 12, temperature=0).texts
    real, latent = Episodes.from_texts(run.vocabulary, corpus.test), on_cpu.prior(len(corpus.test))
    log_probs = on_gpu.log_probs(real.to("cuda"), latent.cuda()).cpu()
    torch.testing.assert_close(log_probs, on_cpu.log_probs(real, latent), atol=1e-2, rtol=1e-2)


@pytest.mark.cuda
def test_a_replayed_step_writes_what_the_plain_one_does(run):
    policy, texts = run.policy().cuda(), []
    for policy.graphs in (False, True, True):
        texts.append(generate(policy, ["a", "two", "the"], run.max_length, temperature=0).texts)
    assert texts[0] == texts[1] == texts[2]
    assert len(set(generate(policy, [""] * 64, run.max_length).texts)) > 32


def test_extending_episodes_is_appending_one_token_at_a_time():
    vocabulary = WordVocabulary(["a", "b"])
    episodes = Episodes.from_prompts(vocabulary, ["", "a", "a b a", "b b b b b"] * 50, 6)
    expected = [ids[:length] for ids, length in zip(episodes.ids.tolist(), episodes.lengths.tolist(), strict=True)]
    for count in (2, 0, 1, 9):
        tokens = torch.tensor([1, 3, 3, 4, 4])[torch.randint(5, (len(episodes), count))]
        episodes = episodes.extended(tokens)
        for row, more in zip(expected, tokens.tolist(), strict=True):
            for token in more:
                row += [token] * (len(row) < 6 and vocabulary.eos_id not in row)
        assert episodes.ids.tolist() == [row + [vocabulary.pad_id] * (6 - len(row)) for row in expected]
        assert episodes.lengths.tolist() == list(map(len, expected))
