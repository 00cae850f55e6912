import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.env_checker import check_env as check_env_for_sb3

from textenv.errors import InputError
from textenv.tasks.estimators import Readability

IDS = ["textenv/Simplify-v0", "textenv/Transfer-v0"]


def play(env, text):
    vocabulary = env.unwrapped.vocabulary
    return [env.step(token) for token in [*vocabulary.encode(text), vocabulary.eos_id]][-1]


@pytest.mark.parametrize("name", IDS)
def test_both_checkers_pass(name):
    env = gym.make(name).unwrapped
    check_env(env, skip_render_check=True)
    check_env_for_sb3(env)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("name", IDS)
def test_the_vector_env_equals_single_envs_step_for_step(name, mode, pairs, styles):
    keywords, rng = {"data": pairs if "Simplify" in name else styles, "device": "cpu"}, np.random.default_rng(0)
    native = gym.make_vec(name, 3, autoreset_mode=mode, **keywords)
    plain = gym.make_vec(name, 3, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode}, **keywords)
    assert data_equivalence(native.reset(seed=3), plain.reset(seed=3))
    for _ in range(30):
        actions = rng.integers(8, size=3)
        ours, theirs = native.step(actions), plain.step(actions)
        assert data_equivalence(ours[:4], theirs[:4])
        for a, b in zip(ours[4].get("final_obs", ()), theirs[4].get("final_obs", ()), strict=True):
            assert data_equivalence(a, b)


def test_the_right_rewrite_earns_most():
    source = "in the kitchen, two jubilant cooks carefully wash their big pot while they smile beside the stove."
    simplify, transfer, earned = gym.make(IDS[0]), gym.make(IDS[1]), []
    for text in ("two happy cooks wash a pot in the kitchen.", source, "the"):
        observation, _ = simplify.reset(options={"source": source, "target": 1})
        earned.append(play(simplify, text)[1])
    assert simplify.unwrapped.vocabulary.decode(observation["source"]) == source
    assert earned[0] > max(earned[1:])
    source, earned = "a happy cook washes a pot in the kitchen.", []
    for text in (source.replace("happy", "sad"), source, "sad"):
        observation, _ = transfer.reset(options={"source": source, "target": "Negative"})
        earned.append(play(transfer, text)[1])
    assert transfer.unwrapped.task.goal.names[int(observation["target"][0])] == "negative"
    assert earned[0] > 0.7 > 0.2 > max(earned[1:])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (IDS[0], {"source": "a cook", "target": 7}, "outside the levels from 1 to 3"),
        (IDS[0], {"source": "cook " * 99}, "has 99 tokens"),
        (IDS[0], {"source": " "}, "A source is a sentence"),
        (IDS[0], {"target": 1}, "needs a source"),
        (IDS[0], {"prompt": "a"}, "no option prompt"),
        (IDS[1], {"source": "a cook", "target": "angry"}, "not among the styles negative, positive"),
        (IDS[1], {"source": "a cook"}, "Give a target"),
    ],
)
def test_a_bad_request_is_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        gym.make(name).reset(options=options)


def test_a_run_brings_its_levels_and_no_data(simplifier):
    env = gym.make(IDS[0], tokenizer=simplifier)
    observation, _ = env.reset(options={"source": "a cook", "target": "A2"})
    assert observation["target"].tolist() == [2]
    with pytest.raises(InputError, match="no sources"):
        env.reset()


def test_levels_on_another_scale_than_the_estimators_are_refused_or_relabelled(pairs):
    with pytest.raises(InputError, match="not on the estimator's scale"):
        gym.make(IDS[0], data=pairs, estimator=Readability(5, 18))
    task = gym.make(IDS[0], data=pairs, estimator="formula", relabel=True).unwrapped.task
    assert task.prompts.targets.tolist() == Readability().levels(task.texts).tolist()


def test_a_function_sees_sources_and_targets(styles):
    env = gym.make(IDS[1], data=styles, reward=lambda sources, targets, **_: [len(sources[0]) + targets[0]])
    env.reset(options={"source": "the tea", "target": "glad"})
    assert play(env, "tea")[1] == len("the tea") + 2
