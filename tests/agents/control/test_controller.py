from itertools import pairwise
from statistics import fmean

import gymnasium as gym
import pytest
import torch

from textenv.agents import GuiderMPC, Reinforce
from textenv.agents.agent import Agent
from textenv.agents.benchmark.trials import evaluate_agent
from textenv.agents.control.planning import Planner
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.policies import LstmPolicy, Seq2SeqPolicy
from textenv.rewards import DenseReward, parse_reward
from textenv.tasks.styles import Styles
from textenv.tokenization.vocabulary import WordVocabulary

ID = "textenv/Generate-v0"


def mean_return(agent, reward, count=200):
    return reward.score(Episodes.from_texts(agent.policy.vocabulary, agent.generate(count))).total.mean().item()


@pytest.mark.parametrize("reward", ["guider", "validity", "guider(centred=False) * validity + guider"])
def test_more_candidates_earn_more(run, reward):
    env = gym.make(ID, tokenizer=run, reward=reward)
    agents = [Reinforce(env, run, seed=0), *(GuiderMPC(run, env, candidates=k, seed=0) for k in (2, 12))]
    returns = [mean_return(agent, env.unwrapped.task.reward) for agent in agents]
    assert all(a < b for a, b in pairwise(returns))


def test_a_continuations_score_is_what_the_env_would_pay_for_it(run, monkeypatch):
    reward, score, checked = parse_reward("guider + repetition(1) + length(5)", run=run), Planner._score, []

    def check(planner, now, rows, futures):
        (scores, sums), term_rewards = score(planner, now, rows, futures), reward.score(futures).term_rewards
        ahead = futures.positions - now.episodes.lengths[rows, None]
        dense = (term_rewards["guider"] + term_rewards["repetition"]) * ((ahead >= 0) & (ahead < 4))
        torch.testing.assert_close(scores, dense.sum(1) + term_rewards["length"].sum(1), atol=1e-3, rtol=0)
        checked.append(len(rows))
        return scores, sums

    monkeypatch.setattr(Planner, "_score", check)
    envs = gym.make_vec(ID, 3, tokenizer=run, reward=reward, prompts=["", "two", "a sad"], device="cpu")
    evaluate_agent(GuiderMPC(run, envs, softness=0, seed=0, device="cpu"), envs, 9, seed=0)
    assert len(checked) > 10


def test_a_learned_value_stands_in_for_rolling_to_the_end_and_is_saved(run, tmp_path):
    env = gym.make(ID, tokenizer=run, reward=lambda texts: [float("garden" in text) for text in texts])
    reward, agent = env.unwrapped.task.reward, Reinforce(env, run, seed=0)
    controller = GuiderMPC(agent, horizon=2, softness=0).learn(60_000)
    assert controller.value is not None
    assert mean_return(controller, reward) > mean_return(agent, reward) + 0.4
    controller.save(tmp_path)
    assert GuiderMPC.load(tmp_path, env).generate(5, seed=1) == controller.generate(5, seed=1)


class Delayed(DenseReward):
    """`a` pays 1 at once, but `b` pays 3 two tokens later."""

    def start(self, episodes):
        return (torch.zeros(len(episodes), 2, dtype=torch.long, device=episodes.device),)

    def advance(self, chunk, state):
        ids = torch.cat([state[0], chunk.ids], dim=1)
        return 1.0 * (chunk.ids == 3) + 3.0 * (ids[:, :-2] == 4), (ids[:, -2:],)


@pytest.fixture
def coin():
    """An env of five tokens, and a policy that writes `a` or `b` with equal chance and never stops."""
    policy = LstmPolicy(WordVocabulary(["a", "b"]), 4)
    policy.embedding.weight.data[:], policy.bias.data[1] = 0, -torch.inf
    return gym.make(ID, tokenizer=policy.vocabulary, reward=Delayed(), max_length=5), policy


@pytest.mark.parametrize(("horizon", "best"), [(1, "a a a a a"), (2, "a a a a a"), (3, "b b b a a"), (9, "b b b a a")])
def test_it_finds_the_best_text_that_its_horizon_can_see(coin, horizon, best):
    env, policy = coin
    assert set(GuiderMPC(policy, env, candidates=300, horizon=horizon, softness=0, seed=0).generate(10)) == {best}


def test_sampling_tilts_the_policy_by_the_exponential_of_the_score(coin):
    env, policy = coin
    words = " ".join(GuiderMPC(policy, env, candidates=100, horizon=1, softness=2, seed=0).generate(1000)).split()
    assert fmean(word == "a" for word in words) == pytest.approx(torch.tensor(1 / 2).sigmoid().item(), abs=0.02)


def test_predict_drives_envs_that_reset_at_different_times_as_well_as_generate_writes(run):
    envs = gym.make_vec(ID, 40, tokenizer=run, reward="guider", prompts=["two", "the"])
    controller, reward = (
        GuiderMPC(run, envs, candidates=16, softness=0, seed=0).learn(30_000),
        envs.unwrapped.task.reward,
    )
    written = controller.write(Episodes.from_prompts(run.vocabulary, ["two", "the"] * 150, run.max_length), 1.0)
    stepped = evaluate_agent(controller, envs, 300, seed=0)["return"]
    assert stepped == pytest.approx(reward.score(written).total.mean().item(), abs=0.1)
    assert stepped > evaluate_agent(Reinforce(envs, run, seed=0), envs, 300, seed=0)["return"] + 0.1


def test_what_it_cannot_work_with_is_refused(coin):
    env, policy = coin
    with pytest.raises(InputError, match="max_length"):
        GuiderMPC(policy)
    with pytest.raises(InputError, match="candidate"):
        GuiderMPC(policy, env, candidates=0)


def test_a_dense_reward_that_gives_nan_is_named(coin, monkeypatch):
    env, policy = coin
    monkeypatch.setattr(Delayed, "advance", lambda self, chunk, state: (1 / (chunk.positions - 3), state))
    with pytest.raises(InputError, match="'delayed' returned NaN"):
        GuiderMPC(policy, env).generate(2)
    with pytest.raises(InputError, match="'delayed' returned NaN"):
        GuiderMPC(policy, env).predict(env.reset()[0])


def test_what_an_episode_already_holds_counts_in_its_plans(coin):
    env, policy = coin
    begun = Episodes.from_prompts(policy.vocabulary, [""], 5).extended(torch.tensor([[4, 4]]))
    reward, seen = env.unwrapped.task.reward, []
    advance = reward.advance
    reward.advance = lambda chunk, state: (
        seen.append((chunk.positions[0, 0].item(), state[0][0].tolist())) or advance(chunk, state)
    )
    GuiderMPC(policy, env).write(begun, 1.0)
    assert (2, [4, 4]) in seen


@pytest.mark.parametrize(("length", "horizon"), [(21, 10), (20, 32)])
def test_a_long_stride_may_run_past_a_transformers_last_position(length, horizon):
    vocabulary, goal = WordVocabulary(["a", "b"]), Styles(["x", "y"])
    policy = Seq2SeqPolicy.from_scratch(vocabulary, goal, length, 16, 1)
    policy.special[vocabulary.eos_id] = True
    controller = GuiderMPC(Agent(policy, length, 0, "cpu"), reward=Delayed(), horizon=horizon)
    assert controller.write(goal.pose(vocabulary, ["a b"], "x", length), 1.0).lengths.tolist() == [length]
