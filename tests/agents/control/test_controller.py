from itertools import pairwise
from statistics import fmean

import gymnasium as gym
import pytest
import torch

from textenv.agents import GuiderMPC, Reinforce
from textenv.agents.agent import Agent
from textenv.agents.benchmark.trials import evaluate_agent
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.policies import LstmPolicy, Seq2SeqPolicy
from textenv.rewards import DenseReward, Keywords
from textenv.runs import Run
from textenv.tasks.styles import Styles
from textenv.tokenization.vocabulary import WordVocabulary

ID = "textenv/Generate-v0"


def mean_return(agent, reward, count=200):
    return reward.score(Episodes.from_texts(agent.policy.vocabulary, agent.generate(count))).total.mean().item()


@pytest.mark.parametrize("reward", ["guider", "validity", "guider(centred=False) * validity + guider"])
def test_more_particles_earn_more(run, reward):
    env = gym.make(ID, tokenizer=run, reward=reward)
    agents = [Reinforce(env, run, seed=0), *(GuiderMPC(run, env, particles=n, seed=0) for n in (1, 8))]
    returns = [mean_return(agent, env.unwrapped.task.reward) for agent in agents]
    assert all(a < b for a, b in pairwise(returns))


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
def test_one_particle_finds_the_best_text_that_its_horizon_can_see(coin, horizon, best):
    env, policy = coin
    assert set(GuiderMPC(policy, env, particles=1, candidates=300, horizon=horizon).generate(10)) == {best}


def test_one_particle_tilts_the_policy_by_the_exponential_of_the_score(coin):
    env, policy = coin
    words = " ".join(GuiderMPC(policy, env, particles=1, candidates=100, softness=2, seed=0).generate(1000)).split()
    assert fmean(word == "a" for word in words) == pytest.approx(torch.tensor(1 / 2).sigmoid().item(), abs=0.02)


def test_predict_drives_envs_that_reset_at_different_times_as_well_as_generate_writes(run):
    envs = gym.make_vec(ID, 40, tokenizer=run, reward="guider", prompts=["two", "the"])
    controller, reward = (
        GuiderMPC(run, envs, seed=0).learn(3000),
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


def test_predict_follows_the_text_that_generate_writes_for_the_stepped_envs_examples(run):
    rows = [{"prompt": "a", "keywords": [word]} for word in ("garden", "library", "sad")]
    own, other = (
        gym.make_vec(ID, 3, tokenizer=run, prompts=each, max_new_tokens=4, reward=Keywords())
        for each in (rows[:1], rows)
    )
    controller, texts = GuiderMPC(run, own), {}
    observations, _ = other.reset(options={"example": rows})
    while len(texts) < 3:
        observations, _, ended, _, info = other.step(controller.predict(observations, deterministic=True, env=other)[0])
        texts = {row: info["text"][row] for row in ended.nonzero()[0]} | texts
    assert [texts[row] for row in range(3)] == controller.generate(prompt=rows, temperature=0)
    assert all(row["keywords"][0] in texts[index] for index, row in enumerate(rows))


def test_predict_plans_again_when_another_action_is_taken(coin):
    env, policy = coin
    controller, (observation, _) = GuiderMPC(policy, env, particles=32), env.reset()
    assert controller.predict(observation, deterministic=True)[0] == 4
    for action in (3, 3, 3, None, None):
        observation, *_, info = env.step(action or controller.predict(observation, deterministic=True)[0])
    assert info["text"] == "a a a a a"


def test_terminal_rewards_see_the_prompt_the_limits_and_the_stop_string(coin):
    _, policy = coin
    seen = []

    def long(prompts, completions):
        seen.extend(zip(prompts, completions, strict=True))
        return [text.count("a") + 2 * text.count("b") for text in completions]

    env = gym.make(ID, tokenizer=policy.vocabulary, reward=long, prompts=["b b"], max_new_tokens=5, stop="b b")
    (text,) = GuiderMPC(policy, env, particles=16, stride=1).generate(prompt="b b")
    assert text in ("b b b a b a b", "b b a b a b b")
    assert {prompt for prompt, _ in seen} == {"b b"}
    assert all(text.endswith("b b") or len(text.split()) == 5 for _, text in seen)
    assert not any("b b " in text for _, text in seen)


@pytest.mark.parametrize("softness", [0, 1])
def test_proposals_stay_in_the_nucleus(coin, softness):
    env, policy = coin
    policy.bias.data[3] = 1
    assert set(GuiderMPC(policy, env, softness=softness).generate(5, top_p=0.6)) == {"a a a a a"}


def test_a_controller_saved_by_version_0_3_keeps_one_text(coin, tmp_path):
    env, policy = coin
    GuiderMPC(policy, env).save(tmp_path)
    settings = {"candidates": 300, "horizon": 1, "softness": 0.0, "stride": 1}
    Run(tmp_path).save_state({"mpc": {"settings": settings, "tokens": 0}})
    assert GuiderMPC.load(tmp_path, env).generate() == ["a a a a a"]
