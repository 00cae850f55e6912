from copy import deepcopy
from itertools import product
from statistics import fmean

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from torch.testing import assert_close

from textenv.agents import Reinforce
from textenv.agents.rollouts import Collector
from textenv.data.grammar import is_valid
from textenv.episodes import Episodes
from textenv.errors import InputError, RewardError
from textenv.metrics import self_bleu, tokenize
from textenv.policies import LstmPolicy
from textenv.rewards import Discriminator, GuiderMatching
from textenv.tokenization.vocabulary import WordVocabulary

ID = "textenv/Generate-v0"
LETTERS = {"tokenizer": WordVocabulary(["a", "b"]), "max_length": 3}


def count_a(texts):
    return [text.split().count("a") for text in texts]


def small_policy():
    return LstmPolicy(LETTERS["tokenizer"], 8, dropout=0)


def gradient(value, policy):
    return torch.cat(
        [
            part.flatten()
            for part in torch.autograd.grad(value, [*policy.decoder.parameters(), *policy.output.parameters()])
        ]
    )


@pytest.mark.parametrize("baseline", ["none", "batch", "leave-one-out", "greedy"])
def test_the_gradient_is_that_of_the_objective_summed_over_every_possible_text(baseline):
    policy, reference = small_policy(), small_policy()
    reference.bias.data[3] = -1
    envs = gym.make_vec(ID, 40_000, reward=count_a, **LETTERS)
    agent = Reinforce(envs, deepcopy(reference), baseline=baseline, kl=0.5, entropy=0.3, normalize=False, device="cpu")
    agent.policy.load_state_dict(policy.state_dict())
    texts = [" ".join(words) for length in range(4) for words in product("ab", repeat=length)]
    every = Episodes.from_texts(policy.vocabulary, texts)
    every = Episodes(every.vocabulary, every.ids[:, :3], every.lengths.clamp(max=3), every.prompt_lengths)
    log_p, log_q = (each.log_probs(every, each.prior(len(every))).sum(1) for each in (policy, reference))
    objective = (log_p.exp() * (torch.tensor(count_a(texts)) - 0.5 * (log_p - log_q))).sum()
    hidden, _ = policy(policy.inputs(every.ids)[:, :-1], policy.start(policy.prior(len(every))))
    entropies = torch.distributions.Categorical(logits=policy.logits(hidden).clamp(min=-100)).entropy() * every.written
    objective += 0.3 * (log_p.exp().detach() * entropies.sum(1)).sum()
    loss, _ = agent.loss(agent.collector.collect(agent.policy, 40_000, seed=0, keep=True))
    exact, estimate = gradient(objective, policy), gradient(-loss, agent.policy)
    assert (estimate - exact).norm() < 0.06 * exact.norm()


def test_the_papers_policy_gradient_is_q_times_the_score_function(run):
    reward = GuiderMatching(run, centred=False, discount=0.25) * Discriminator(run, probability=True)
    envs = gym.make_vec(ID, 6, tokenizer=run, reward=reward)
    agent = Reinforce(envs, run, baseline="none", kl=0, normalize=False, device="cpu")
    rollout = agent.collector.collect(agent.policy, 6, seed=0)
    log_probs, (term_rewards,) = agent.policy.log_probs(rollout.episodes, rollout.latent), rollout.term_rewards.values()
    slow = sum(
        sum(0.25 ** (i - t) * term_rewards[row, i] for i in range(t, length)) * log_probs[row, t]
        for row, length in enumerate(rollout.episodes.lengths.tolist())
        for t in range(length)
    )
    assert_close(agent.loss(rollout)[0], -slow / 6)


def test_the_loss_moves_from_likelihood_to_reinforce():
    envs = gym.make_vec(ID, 8, data=["a b"], reward=count_a, **LETTERS)
    policy = small_policy()
    mixed = Reinforce(envs, policy, mle=0.2, ramp=4, normalize=False, device="cpu")
    rollout = mixed.collector.collect(policy, 8, seed=0)
    reinforce, _ = Reinforce(envs, policy, normalize=False, device="cpu").loss(rollout)
    nll = policy.likelihood(Episodes.from_texts(policy.vocabulary, ["a b"])).nll
    for mixed.updates, (rl_weight, mle_weight) in {0: (0.25, 0.8), 1: (0.5, 0.6), 3: (1, 0.2), 9: (1, 0.2)}.items():
        assert_close(mixed.loss(rollout)[0], rl_weight * reinforce + mle_weight * nll)


@pytest.mark.parametrize("baseline", ["none", "batch", "leave-one-out", "greedy"])
def test_it_learns_from_nothing(baseline):
    agent = Reinforce(gym.make(ID, reward=count_a, **LETTERS), baseline=baseline, seed=0).learn(5000)
    assert 5000 <= agent.num_timesteps < 5000 + 64 * 3
    assert fmean(count_a(agent.generate(100))) > 2.8


@pytest.mark.parametrize("scale", [1, 1000])
def test_the_defaults_raise_a_reward_of_any_scale_without_collapse(run, corpus, scale):
    agent = Reinforce(gym.make_vec(ID, 128, tokenizer=run, reward=f"{scale} * validity"), run, seed=0)
    before = agent.generate(500)
    after = agent.learn(200_000).generate(500)
    assert fmean(map(is_valid, after)) > fmean(map(is_valid, before)) + 0.15
    assert self_bleu(tokenize(after)) < self_bleu(tokenize(corpus.train[:500])) + 0.08


def test_rl_trains_the_decoder_the_gate_and_the_discriminator_but_not_the_guider(run, corpus):
    envs = gym.make_vec(ID, 8, tokenizer=run, data=corpus, reward="guider + discriminator")
    agent, before = Reinforce(envs, run, mle=0.1), run.policy().state_dict()
    assert "discriminator/accuracy" in agent.update().figures
    changed = {key.split(".")[0] for key, now in agent.policy.state_dict().items() if not now.cpu().equal(before[key])}
    assert {"decoder", "gate"} <= changed
    assert "guider" not in changed


class TestWrappers:
    @pytest.mark.parametrize(
        "make",
        [
            lambda: gym.wrappers.TransformReward(gym.make(ID, reward=count_a, **LETTERS), lambda r: -r),
            lambda: gym.wrappers.vector.TransformReward(gym.make_vec(ID, 64, reward=count_a, **LETTERS), np.negative),
            lambda: gym.make_vec(
                ID,
                16,
                "sync",
                wrappers=[lambda e: gym.wrappers.TransformReward(e, np.negative)],
                reward=count_a,
                **LETTERS,
            ),
            lambda: gym.wrappers.TransformAction(
                gym.make(ID, reward=count_a, **LETTERS), lambda action: {3: 4, 4: 3}.get(int(action), action), None
            ),
        ],
    )
    @pytest.mark.filterwarnings("ignore:The reward has been 0")
    def test_a_wrapper_that_turns_the_task_round_is_honoured(self, make):
        agent = Reinforce(make(), small_policy(), kl=0, learning_rate=0.1, batch_size=32, seed=0).learn(1500)
        assert fmean(count_a(agent.generate(100))) < 0.2

    def test_a_time_limit_is_honoured(self):
        env = gym.make(ID, reward=count_a, max_episode_steps=2, **LETTERS)
        assert Collector(env).collect(small_policy(), 20, seed=0).episodes.lengths.max() == 2

    @pytest.mark.parametrize("mode", AutoresetMode)
    def test_stepping_through_a_harmless_wrapper_gives_what_whole_episodes_give(self, run, mode):
        keywords = {
            "tokenizer": run,
            "reward": "guider(discount=0.25) + discriminator",
            "prompts": ["a happy"],
            "autoreset_mode": mode,
        }
        bare = Collector(gym.make_vec(ID, 3, **keywords))
        wrapped = Collector(gym.vector.VectorWrapper(gym.make_vec(ID, 3, **keywords)))
        assert bare.whole
        assert not wrapped.whole
        whole, stepped = (each.collect(run.policy(), 6, seed=0, temperature=0) for each in (bare, wrapped))
        assert_close(stepped.episodes.ids, whole.episodes.ids)
        assert_close(stepped.term_rewards, whole.term_rewards)
        sampled = wrapped.collect(run.policy(), 30, seed=0)
        assert sampled.discounts == {"guider": 0.25, "discriminator": 1}


def test_predict_drives_an_env_to_the_greedy_text(run):
    env = gym.make(ID, tokenizer=run)
    agent = Reinforce(env, run)
    for prompt in ("two", "", "the sad"):
        (observation, _), done = env.reset(options={"prompt": prompt}), False
        while not done:
            observation, _, done, _, info = env.step(agent.predict(observation, deterministic=True)[0])
        assert [info["text"]] == agent.generate(prompt=prompt, temperature=0)


@pytest.mark.filterwarnings("ignore:The vocabulary lacks")
def test_a_prompts_unknown_words_come_back_as_given(run):
    assert all(text.startswith(("a Zebra ", "a Zebra.")) for text in Reinforce.load(run).generate(5, prompt="a Zebra"))


def test_a_saved_agent_goes_on_exactly_as_the_original(run, tmp_path):
    envs = gym.make_vec(ID, 8, tokenizer=run, reward="guider", device="cpu")
    agent = Reinforce(envs, run, kl=0.7, seed=1, device="cpu").learn(200)
    agent.save(tmp_path)
    agent.save(tmp_path)
    loaded = Reinforce.load(tmp_path, envs, device="cpu")
    assert_close(loaded.learn(200).policy.state_dict(), agent.learn(200).policy.state_dict(), atol=0, rtol=0)
    assert Reinforce.load(tmp_path).generate(3, seed=0) == Reinforce.load(tmp_path).generate(3, seed=0)
    with pytest.raises(InputError, match="already holds a run"):
        agent.save(run.path)


def test_a_broken_reward_stops_learning_before_any_update():
    policy = small_policy()
    agent = Reinforce(gym.make(ID, reward=lambda texts: [float("nan")] * len(texts), **LETTERS), deepcopy(policy))
    with pytest.raises(RewardError):
        agent.learn(10)
    assert_close(agent.policy.cpu().state_dict(), policy.state_dict())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"baseline": "mean"}, "one of"), ({"lr": 1}, "learning_rate"), ({"mle": 1}, "data="), ({"kl": -1}, "0 or more")],
)
def test_a_bad_setting_is_refused(keywords, message):
    with pytest.raises(InputError, match=message):
        Reinforce(gym.make(ID, **LETTERS), **keywords)


def test_a_policy_with_another_vocabulary_is_refused(run):
    with pytest.raises(InputError, match="tokenizer=RUN"):
        Reinforce(gym.make(ID, **LETTERS), run)
