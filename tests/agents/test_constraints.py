"""A plug-in's `next_values` mask the env and every agent."""

from itertools import product

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from torch.testing import assert_close

from textenv.agents import Reinforce, sb3
from textenv.agents.agent import Agent
from textenv.agents.benchmark.contestants import CONTESTANTS, Entry
from textenv.agents.benchmark.trials import evaluate_agent
from textenv.episodes import Episodes
from textenv.errors import RewardError
from textenv.policies import LstmPolicy
from textenv.rewards import DenseReward
from textenv.tokenization.vocabulary import WordVocabulary

ID = "textenv/Generate-v0"
WORDS = WordVocabulary(["a", "b", "c"])
END, A, B, C = 1, 3, 4, 5


class NoStutter(DenseReward):
    """Pays 1 for `a`. No token follows itself, no text is empty, and the example's `banned` word never comes."""

    def start(self, episodes):
        return (torch.full((len(episodes), 1), END, device=episodes.device),)

    def advance(self, chunk, state):
        return chunk.ids == A, (chunk.ids[:, -1:],)

    def next_values(self, episodes, state):
        banned = state[0].new_tensor([WORDS.encode(example.get("banned", "?")) for example in episodes.examples])
        values = (torch.arange(6, device=episodes.device) == A).float().expand(len(episodes), -1)
        return values.scatter(1, torch.cat([state[0], banned], dim=1), -torch.inf)


class DeadEnd(NoStutter):
    def next_values(self, episodes, state):
        return torch.where(state[0] == B, -torch.inf, super().next_values(episodes, state))


def make(count=16, reward=None, **keywords):
    return gym.make_vec(ID, count, tokenizer=WORDS, reward=reward or NoStutter(), max_length=4, **keywords)


def stutters(text):
    return not text or any(f"{word} {word}" in text for word in "abc")


def test_the_env_masks_forbidden_tokens_and_never_writes_one():
    env = gym.make(ID, tokenizer=WORDS, reward=NoStutter(), max_length=4).unwrapped
    env.reset()
    assert np.flatnonzero(env.action_masks()).tolist() == [A, B, C]
    assert env.step(END)[0].tolist() == [A, 0, 0, 0]
    assert np.flatnonzero(env.action_masks()).tolist() == [END, B, C]
    assert env.step(A)[0].tolist() == [A, END, 0, 0]


@pytest.mark.parametrize("name", ["random", "reinforce", "maskable-ppo"])
def test_agents_take_only_allowed_actions_in_an_env_that_is_not_their_own(name):
    own, other = (make(prompts=[{"prompt": "", "banned": word} for word in words]) for words in ("a", "bc"))
    agent, taken, step = CONTESTANTS[name](Entry(own, LstmPolicy(WORDS, 8), 0, 0.1, 1e-3, "cpu")), [], other.step
    other.step = lambda actions: taken.extend(other.action_masks()[np.arange(16), actions]) or step(actions)
    evaluate_agent(agent, other, 100, seed=0)
    assert len(taken) > 100
    assert all(taken)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_generate_honours_the_envs_constraints(device):
    agent = Reinforce(make(), LstmPolicy(WORDS, 8), device=device)
    agent.policy.graphs = True
    texts = agent.generate(500, prompt={"prompt": "", "banned": "c"})
    assert len(set(texts)) == 8
    assert not any(stutters(text) or "c" in text for text in texts)


def masked_log_prob(policy, tokens):
    """Written the slow way."""
    total = 0
    for count, token in enumerate(tokens):
        prefix = Episodes.from_prompts(WORDS, [WORDS.decode(tokens[:count])], 4)
        logits = policy.logits(policy.prefill(prefix, policy.prior(1))[0])[0]
        others = [each for each in (END, A, B, C) if each != (tokens[count - 1] if count else END)]
        total = total + logits[token] - logits[others].logsumexp(0)
    return total


@pytest.mark.parametrize(("wrapped", "micro_batch_size"), [(False, None), (False, 4000), (True, None)])
def test_the_gradient_is_that_of_the_masked_policys_return_less_its_kl(wrapped, micro_batch_size):
    envs, policy = make(10_000), LstmPolicy(WORDS, 8)
    policy.bias.data[A] = 2.0
    envs = gym.wrappers.vector.RecordEpisodeStatistics(envs) if wrapped else envs
    agent = Reinforce(envs, policy, kl=0.5, normalize=False, micro_batch_size=micro_batch_size, seed=0)
    reference = policy.frozen_copy()
    policy.bias.requires_grad_().data[A] = 0.5
    agent.loss(agent.collector.collect(policy, 10_000, seed=0))[0].backward()
    texts = [words for count in range(1, 5) for words in product((A, B, C), repeat=count)]
    exact = 0
    for tokens in ([*words, END][:4] for words in texts if not stutters(WORDS.decode(words))):
        log_prob = masked_log_prob(policy, tokens)
        exact -= log_prob.exp() * (tokens.count(A) - 0.5 * (log_prob - masked_log_prob(reference, tokens).detach()))
    assert_close(policy.bias.grad, torch.autograd.grad(exact, policy.bias)[0], atol=0.02, rtol=0)


def test_maskable_ppo_starts_with_no_kl_from_its_masked_reference():
    policy = LstmPolicy(WORDS, 8)
    model = MaskablePPO(sb3.MaskableTextPolicy, sb3.TextVecEnv(make()), n_steps=4, policy_kwargs={"start": policy})
    model.learn(1, sb3.KlAnchor(policy, 1.0, normalize=False))
    buffer = model.rollout_buffer
    assert_close(buffer.rewards.sum(), np.float32((buffer.actions == A).sum()), atol=1e-3, rtol=0)


def test_an_episode_with_every_token_forbidden_is_an_error():
    envs = make(2, DeadEnd(), prompts=["b"])
    agent, (observations, _) = Reinforce(envs, LstmPolicy(WORDS, 8)), envs.reset()
    uses = envs.action_masks, lambda: envs.step([A, A]), lambda: agent.predict(observations), agent.update
    for use in (*uses, lambda: agent.generate(prompt="b")):
        with pytest.raises(RewardError, match="Every token is forbidden by 'deadend' after 'b'"):
            use()


def test_an_agent_with_no_env_can_be_given_constraints():
    agent = Agent(LstmPolicy(WORDS, 8), 4, 0, "cpu")
    agent.constraints = [NoStutter()]
    assert not any(map(stutters, agent.generate(100)))
    assert A not in agent.predict(np.tile([A, 0, 0, 0], (100, 1)))[0]
