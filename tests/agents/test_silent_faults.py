"""Each of these once gave a wrong result with no message."""

import pickle
from copy import deepcopy
from statistics import fmean

import gymnasium as gym
import numpy as np
import pytest
import torch
import transformers
from gymnasium.wrappers import vector
from stable_baselines3.common.vec_env import SubprocVecEnv
from torch.testing import assert_close

from textenv.agents import GuiderMPC, Reinforce, ReinforceSettings
from textenv.agents.sb3 import TextVecEnv
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.policies import LstmPolicy
from textenv.rewards import Length, Repetition, TerminalReward
from textenv.tokenization.vocabulary import WordVocabulary

ID = "textenv/Generate-v0"
LETTERS = {"tokenizer": WordVocabulary(["a", "b", "c", "d", "e"]), "max_length": 3}


def count_a(texts):
    return [text.split().count("a") for text in texts]


def small_policy():
    return LstmPolicy(LETTERS["tokenizer"], 8, dropout=0)


@pytest.mark.parametrize("reset_first", [False, True])
def test_a_pickled_env_steps_as_the_original(reset_first):
    env, envs = gym.make(ID, reward="repetition(1)", **LETTERS), gym.make_vec(ID, 1, **LETTERS)
    for original in (env, envs):
        if reset_first:
            original.reset()
        copy = pickle.loads(pickle.dumps(original))
        copy.reset()
        assert [copy.step(np.array([token])) for token in (5, 6, 7)][-1][0].flatten().tolist() == [5, 6, 7]


def test_an_env_that_is_sent_to_another_process_steps_there():
    env = gym.make(ID, **LETTERS)
    remote = SubprocVecEnv([lambda: env])
    remote.reset()
    observations = [remote.step(np.array([token]))[0] for token in (5, 6)]
    remote.close()
    assert observations[-1].tolist() == [[5, 6, 0]]


def test_one_huge_penalty_does_not_stall_learning():
    def shares(penalty):
        calls = []

        def reward(texts):
            calls.append(None)
            return [penalty if len(calls) == 1 and not row else float("a" in text) for row, text in enumerate(texts)]

        torch.manual_seed(0)
        agent = Reinforce(gym.make_vec(ID, 64, reward=reward, **LETTERS), small_policy(), learning_rate=0.02, seed=0)
        metrics = [agent.update().figures for _ in range(60)]
        assert 0.4 < metrics[-1]["reward_scale"] < 1
        return fmean(each["reward"] for each in metrics[-20:])

    assert shares(-100) > 0.9 * shares(0)


@pytest.mark.parametrize(
    "make",
    [
        lambda **k: vector.RecordEpisodeStatistics(gym.make_vec(ID, 6, **k)),
        lambda **k: gym.wrappers.RecordEpisodeStatistics(gym.make(ID, **k)),
        lambda **k: gym.make_vec(ID, 3, "sync", **k),
    ],
)
def test_episodes_share_prompts_under_a_wrapper(make):
    env = make(prompts=[f"{a} {b}" for a in "abcde" for b in "abcde"], reward=count_a, **LETTERS)
    prompts = Reinforce(env, batch_size=12, samples_per_prompt=4).update().episodes.prompts
    assert prompts == [prompt for prompt in prompts[::4] for _ in range(4)]
    assert len(set(prompts)) > 1


@pytest.mark.parametrize(
    "make",
    [
        lambda **k: gym.wrappers.TransformReward(gym.make(ID, **k), lambda r: -r),
        lambda **k: vector.RecordEpisodeStatistics(vector.TransformReward(gym.make_vec(ID, 2, **k), lambda r: -r)),
        lambda **k: gym.make_vec(ID, 2, "sync", wrappers=[lambda e: gym.wrappers.TransformReward(e, np.negative)], **k),
    ],
)
def test_the_controller_steers_by_what_reward_wrappers_pay(make):
    controller = GuiderMPC(small_policy(), make(reward=count_a, **LETTERS), candidates=16, softness=0)
    assert not any(count_a(controller.generate(20)))


def test_the_controller_refuses_a_wrapper_that_it_cannot_see_through():
    env = gym.wrappers.NormalizeReward(gym.make(ID, **LETTERS))
    with pytest.raises(InputError, match=r"NormalizeReward.*reward="):
        GuiderMPC(small_policy(), env)
    assert GuiderMPC(small_policy(), env, reward=count_a).generate(1)


def test_a_clipping_wrapper_gives_one_objective_whether_or_not_it_clips():
    envs = vector.ClipReward(gym.make_vec(ID, 2, reward=count_a, **LETTERS), 0, 1)
    agent = Reinforce(envs, small_policy())
    assert all("reward/wrapped" in agent.update().figures for _ in range(10))


@pytest.mark.parametrize("wrap", [gym.vector.VectorWrapper, vector.RecordEpisodeStatistics, vector.NormalizeReward])
def test_an_env_of_tensors_learns_under_wrappers_as_one_of_arrays_does(wrap):
    metrics, steps = [], []
    for tensors in (False, True):
        envs = wrap(gym.make_vec(ID, 8, reward=count_a, tensors=tensors, **LETTERS))
        metrics.append(Reinforce(envs, seed=0).update().figures)
        (env := TextVecEnv(envs)).reset()
        steps.append([env.step(np.full(8, token))[:3] for token in (3, 1, 4)])
    assert metrics[0] == pytest.approx(metrics[1])
    assert_close(steps[0], steps[1])
    assert isinstance(envs.unwrapped.reset()[0], torch.Tensor)


def test_a_loaded_agent_takes_the_kl_penalty_that_it_is_given(tmp_path):
    envs = gym.make_vec(ID, 8, reward=count_a, **LETTERS)
    Reinforce(envs, small_policy(), kl=0).save(tmp_path)
    assert "kl" not in Reinforce.load(tmp_path, envs).update().figures
    for keywords in ({"kl": 0.5}, {"settings": ReinforceSettings(kl=0.5)}):
        assert "kl" in Reinforce.load(tmp_path, envs, **keywords).update().figures
    Reinforce(envs).save(tmp_path)
    assert "kl" not in Reinforce.load(tmp_path, envs).update().figures


def test_an_agent_on_a_model_object_goes_on_the_same_once_loaded(models, tmp_path):
    envs = gym.make_vec(ID, 8, tokenizer=models["gpt2"], reward=lambda texts: list(map(len, texts)), max_length=6)
    model = transformers.AutoModelForCausalLM.from_pretrained(models["gpt2"])
    agent = Reinforce(envs, model, learning_rate=1e-3, seed=0).learn(200)
    agent.save(tmp_path)
    loaded = Reinforce.load(tmp_path, envs)
    assert_close(loaded.learn(1).policy.state_dict(), agent.learn(1).policy.state_dict(), atol=2e-4, rtol=0)


def test_the_controller_leaves_the_users_model_as_it_was(models):
    model = transformers.AutoModelForCausalLM.from_pretrained(models["gpt2"], dtype=torch.bfloat16).train()
    before = deepcopy(model.state_dict())
    GuiderMPC(model, gym.make(ID, tokenizer=models["gpt2"], max_length=4)).generate(2)
    assert_close(model.state_dict(), before)
    assert model.training
    assert all(weight.requires_grad for weight in model.parameters())


def test_no_reward_changes_what_the_next_one_sees():
    class Clears(TerminalReward):
        def evaluate(self, episodes):
            episodes.texts.clear()
            return [0]

    def pops(completion_ids):
        return [ids.pop() for ids in completion_ids]

    def sizes(completion_ids, texts):
        return [len(completion_ids[0]) + len(texts[0])]

    scores = (Clears() + pops + sizes).score(Episodes.from_texts(LETTERS["tokenizer"], ["a b"]))
    assert scores.terms["sizes"].tolist() == [6]


@pytest.mark.parametrize("other", [None, 0 * Length(1), 0 * Repetition()])
def test_none_is_not_the_best_of_negative_rewards(other):
    def reward(texts):
        return [None if "a" in text else -1 - ("b" in text) for text in texts]

    envs = gym.make_vec(ID, 128, reward=reward if other is None else other + reward, **LETTERS)
    agent = Reinforce(envs, small_policy(), kl=0, learning_rate=0.05, seed=0)
    before = fmean("a" in text for text in agent.generate(500))
    for _ in range(20):
        agent.update()
    texts = agent.generate(500)
    assert fmean("a" in text for text in texts) < before + 0.15
    assert fmean("b" in text for text in texts) < 0.15


def test_the_controller_does_not_choose_what_the_reward_cannot_score():
    env = gym.make(ID, reward=lambda texts: [None if "a" in text else -1 for text in texts], **LETTERS)
    assert not any(count_a(GuiderMPC(small_policy(), env, candidates=16, softness=0).generate(20)))
    env.reset(options={"prompt": "a"})
    assert env.step(1)[4]["scored"] is False


@pytest.mark.parametrize(("other", "named"), [(None, "The reward has been 2"), (Length(2), "term 'two' has been 2")])
def test_a_reward_that_never_varies_is_pointed_out(other, named):
    def two(texts):
        return [2] * len(texts)

    agent = Reinforce(gym.make_vec(ID, 8, reward=two if other is None else other + two, **LETTERS), small_policy())
    with pytest.warns(UserWarning, match=named):
        [agent.update() for _ in range(30)]
