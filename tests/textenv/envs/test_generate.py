import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.env_checker import check_env as check_env_for_sb3

from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.rewards import Bleu, Discriminator, GuiderMatching, Length, Repetition, Validity, as_reward

pytestmark = pytest.mark.filterwarnings("ignore:The vocabulary lacks")
ID = "textenv/Generate-v0"
REWARDS = {
    "guider": lambda run, corpus: GuiderMatching(run),
    "discriminator": lambda run, corpus: Discriminator(run),
    "bleu": lambda run, corpus: Bleu(corpus, n=2),
    "length": lambda run, corpus: Length(4),
    "repetition": lambda run, corpus: Repetition(1),
    "validity": lambda run, corpus: Validity(),
    "function": lambda run, corpus: as_reward(lambda completions, **_: [len(text) / 10 for text in completions]),
    "sum": lambda run, corpus: GuiderMatching(run) + Discriminator(run) - 0.5 * Repetition(2),
    "product": lambda run, corpus: GuiderMatching(run, centred=False) * Discriminator(run, probability=True),
    "dense product": lambda run, corpus: (guider := GuiderMatching(run, centred=False)) * guider,
    "nested": lambda run, corpus: (GuiderMatching(run, centred=False) + Length(3)) * Length(5) + Repetition(1),
}
PROMPTS = ["", "two", "a zebra reads", "the happy cook washes a", "a a"]


@pytest.fixture(params=REWARDS)
def reward(request, run, corpus):
    return REWARDS[request.param](run, corpus)


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs:
            assert_same(ours[key], theirs[key])
    elif isinstance(theirs, tuple) or (isinstance(theirs, np.ndarray) and theirs.dtype == object):
        for a, b in zip(ours, theirs, strict=True):
            assert_same(a, b)
    elif isinstance(theirs, np.ndarray):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    else:
        assert ours == theirs


@pytest.mark.parametrize("check", [check_env, check_env_for_sb3])
def test_every_registered_env_passes_the_checkers(check, run):
    ids = [name for name in gym.registry if name.startswith("textenv/")]
    assert ID in ids
    for name in ids:
        check(gym.make(name).unwrapped)
    check(gym.make(ID, tokenizer=run, reward="guider + discriminator", prompts=PROMPTS, render_mode="ansi").unwrapped)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_native_vector_env_equals_single_envs_step_for_step(run, reward, mode):
    keywords = {"tokenizer": run, "reward": reward, "prompts": PROMPTS, "max_length": 8, "render_mode": "ansi"}
    native = gym.make_vec(ID, 5, autoreset_mode=mode, device="cpu", **keywords)
    singles = gym.make_vec(ID, 5, "sync", {"autoreset_mode": mode}, **keywords)
    assert_same(native.reset(seed=3), singles.reset(seed=3))
    rng = np.random.default_rng(0)
    for _ in range(25):
        actions = rng.integers(14, size=5)
        step = native.step(actions)
        assert_same(step, singles.step(actions))
        assert native.render() == singles.render()
        if mode is AutoresetMode.DISABLED and step[2].any():
            assert_same(native.reset(options={"reset_mask": step[2]}), singles.reset(options={"reset_mask": step[2]}))


def test_scoring_whole_episodes_equals_stepping(run, corpus, reward):
    env, rng = gym.make(ID, tokenizer=run, reward=reward, max_length=12), np.random.default_rng(0)
    scripts = [(prompt, rng.integers(14, size=12)) for prompt in PROMPTS * 10]
    scripts += [("", [*run.vocabulary.encode(text), 1]) for text in ["", *corpus.test[:3]]]
    ids, starts, ends, paid, infos = [], [], [], torch.zeros(len(scripts), 12), []
    for row, (prompt, actions) in enumerate(scripts):
        starts.append(np.count_nonzero(env.reset(options={"prompt": prompt})[0]))
        for column, action in enumerate(actions, start=starts[-1]):
            observation, paid[row, column], terminated, truncated, info = env.step(action)
            assert not truncated
            if terminated:
                break
        ids.append(observation), ends.append(column + 1), infos.append(info)
    episodes = Episodes(run.vocabulary, *(torch.tensor(np.array(part)) for part in (ids, ends, starts)))
    scores = reward.score(episodes)
    np.testing.assert_allclose(scores.step_rewards, paid, atol=1e-4)
    np.testing.assert_allclose(scores.token_rewards, [info["token_rewards"] for info in infos], atol=1e-4)
    np.testing.assert_allclose(scores.token_rewards.sum(1), paid.sum(1), atol=1e-4)
    assert not scores.token_rewards[~episodes.written].any()
    assert scores.token_rewards.any()
    for name, totals in scores.terms.items():
        np.testing.assert_allclose(totals, [info["reward_terms"][name] for info in infos], atol=1e-4)


def test_an_episode_from_a_prompt_to_its_last_info():
    env = gym.make(ID, render_mode="ansi")
    vocabulary, text = env.unwrapped.vocabulary, "a happy cook washes a pot in the kitchen."
    ids = [*vocabulary.encode(text), vocabulary.eos_id]
    observation, _ = env.reset(options={"prompt": "a happy"})
    assert vocabulary.decode(observation) == env.render() == "a happy"
    steps = [env.step(token) for token in ids[2:]]
    assert [step[1:3] for step in steps] == [(0.0, False)] * 8 + [(1.0, True)]
    info = steps[-1][4]
    assert (info["text"], info["length"], info["reward_terms"]) == (text, 10, {"validity": 1.0})
    assert info["token_rewards"].shape == observation.shape
    with pytest.raises(gym.error.ResetNeeded):
        env.step(3)


def test_a_special_id_is_masked_and_does_what_the_end_token_does(run, reward):
    env, outcomes = gym.make(ID, tokenizer=run, reward=reward), []
    assert np.flatnonzero(~env.unwrapped.action_masks()).tolist() == list(run.vocabulary.special_ids)
    for token in (run.vocabulary.eos_id, *run.vocabulary.special_ids):
        env.reset(options={"prompt": "a happy"})
        outcomes.append(env.step(token))
        assert_same(outcomes[-1], outcomes[0])


@pytest.mark.parametrize("action", [-1, 10**6, 3.0, "a", [3, 4], None])
def test_an_action_outside_the_space_is_refused_and_changes_nothing(action):
    env = gym.make(ID, data=["a b"]).unwrapped
    env.reset()
    with pytest.raises(InputError, match="from 0 to 4"):
        env.step(action)
    assert env.step(3)[0].tolist() == [3, 0, 0]


def test_the_default_reward_suits_the_data_and_a_tokenizer_brings_none(run):
    assert repr(gym.make(ID, data=["a b"]).unwrapped.task.reward) == "bleu"
    task = gym.make(ID, tokenizer=run.path).unwrapped.task
    assert (repr(task.reward), task.texts, task.max_length) == ("repetition", None, run.max_length)
    with pytest.raises(InputError, match="data"):
        gym.make(ID, tokenizer=run, reward="bleu")


def test_each_vector_env_can_have_its_own_prompt(run):
    envs = gym.make_vec(ID, 2, tokenizer=run, render_mode="ansi")
    envs.reset(options={"prompt": ["two", "a happy"]})
    assert envs.render() == ("two", "a happy")
    assert envs.action_masks().shape == (2, len(run.vocabulary))
    for options in ({"prompt": ["two"]}, {"promt": "two"}, {"prompt": "a " * 99}):
        with pytest.raises(InputError):
            envs.reset(options=options)


def test_reading_the_spec_does_not_copy_a_reward_model(run):
    reward = Discriminator(run)
    assert copy.deepcopy(gym.make(ID, tokenizer=run, reward=reward).spec).kwargs["reward"] is reward


def test_the_vector_env_can_take_and_give_tensors():
    arrays, tensors = (
        gym.make_vec("textenv/Generate-v0", 4, reward="length(3)", tensors=flag) for flag in (False, True)
    )
    arrays.reset(), tensors.reset()
    for actions in torch.randint(6, (12, 4)):
        for array, tensor in zip(arrays.step(actions.numpy())[:4], tensors.step(actions)[:4], strict=True):
            assert np.allclose(array, tensor.cpu().numpy())


def test_envs_that_draw_ahead_get_the_prompts_that_single_ones_do():
    keywords = {"data": ["a b c"], "prompts": ["a", "b", "c", "a b", ""], "reward": "length(1)"}
    native, single = (gym.make_vec(ID, 3, mode, **keywords) for mode in (None, "sync"))
    for seed in (5, *[None] * 140, [None, 7, None], *[None] * 70):
        np.testing.assert_array_equal(native.reset(seed=seed)[0], single.reset(seed=seed)[0])


def test_envs_share_no_metadata():
    first, second = (gym.make("textenv/Generate-v0").unwrapped for _ in range(2))
    first.metadata["autoreset_mode"] = "disabled"
    assert "autoreset_mode" not in second.metadata
