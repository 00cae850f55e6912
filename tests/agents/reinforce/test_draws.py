"""The sampler's kept work gives the loss, the gradient and the tokens that the slow way gives."""

from dataclasses import replace

import gymnasium as gym
import pytest
import torch
from torch.testing import assert_close

from textenv.agents import Reinforce
from textenv.backend.linear import cached_weights
from textenv.policies import GuidedPolicy, LstmPolicy
from textenv.rewards import Keywords
from textenv.tokenization.vocabulary import WordVocabulary

WORDS = WordVocabulary([f"w{index}" for index in range(12)])


def size(completion_ids):
    return [float(sum(ids) % 7) for ids in completion_ids]


@pytest.mark.parametrize("kind", ["lstm", "guided", "constrained", "gpt2", "t5"])
@pytest.mark.parametrize(
    "settings", [{}, {"temperature": 0.7, "micro_batch_size": 9, "entropy": 0.1}, {"baseline": "group", "kl": 0}]
)
def test_a_loss_from_draws_is_that_of_a_second_forward_pass(models, kind, settings):
    if kind in models:
        policy = tokenizer = models[kind]
        keywords = {"prompts": ["a", "two happy cooks"], "stop": "e"}
    else:
        policy, tokenizer = (GuidedPolicy if kind == "guided" else LstmPolicy)(WORDS, 16), WORDS
        keywords = {"prompts": ["", "w1", "w2 w3 w4"]}
    reward = [size, Keywords(["w5"], required=True)] if kind == "constrained" else size
    envs = gym.make_vec("textenv/Generate-v0", 64, tokenizer=tokenizer, reward=reward, max_new_tokens=7, **keywords)
    agent = Reinforce(envs, policy, normalize=False, learning_rate=1e-3, **settings)
    agent.update()
    kept = agent.collector.collect(agent.policy, 64, 0, group=8, temperature=agent.settings.temperature, keep=True)
    assert kept.draws
    assert len(set(kept.episodes.lengths.tolist())) > 1
    trained, results = [weight for weight in agent.policy.parameters() if weight.requires_grad], []
    for rollout in (kept, replace(kept, draws=None)):
        loss, metrics = agent.loss(rollout)
        results.append((loss, metrics, torch.autograd.grad(loss, trained, materialize_grads=True)))
    assert any(gradient.any() for gradient in results[0][2])
    assert_close(*results, atol=1e-4, rtol=1e-3)


@torch.no_grad()
def test_decoding_by_the_table_of_tokens_is_the_lstm_and_follows_new_weights():
    policy, ids = LstmPolicy(WORDS, 16).eval(), torch.randint(len(WORDS), (40, 6))
    for _ in range(2):
        state = policy.start(policy.prior(40))
        expected, _ = policy(ids, state)
        with cached_weights():
            for step in range(6):
                hidden, state = policy.step(ids[:, step], state)
                assert_close(hidden, expected[:, step])
        policy.embedding.weight.normal_()


def test_moments_that_were_saved_with_a_trained_bias_keep_their_weights():
    envs = gym.make_vec("textenv/Generate-v0", 8, tokenizer=WORDS, reward=size)
    agent = Reinforce(envs, LstmPolicy(WORDS, 16))
    weights = [weight for name, weight in agent.policy.named_parameters() if name != "embedding.weight"]
    older = torch.optim.Adam(weights)
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    older.step()
    agent.load_state_dict(agent.state_dict() | {"optimizer": older.state_dict()["state"]})
    for weight in weights:
        assert_close(agent._optimizer.state[weight]["exp_avg"], older.state[weight]["exp_avg"])
    agent.policy.bias.grad, before = None, agent.policy.bias.clone()
    agent.update()
    assert agent.policy.bias.equal(before)
