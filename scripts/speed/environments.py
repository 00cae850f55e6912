"""Speed comparisons for stepping envs, with random actions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

from textenv.agents.sb3 import TextVecEnv
from textenv.scripts.speed.learning import adversarial_reward, policy_of
from textenv.scripts.speed.races import Conditions, Race, Work

GENERATE, TRIVIAL = "textenv/Generate-v0", "length(10)"


def _stepping(env: Any, steps: int) -> Work:
    count, space = getattr(env, "num_envs", None), getattr(env, "single_action_space", env.action_space)
    actions = np.random.default_rng(0).integers(space.n, size=(steps, count) if count else steps)
    env.reset()

    def step() -> int:
        for action in actions:
            outcome = env.step(action)
            if not count and (outcome[2] or outcome[3]):
                env.reset()
        return actions.size

    return step


def single(name: str, conditions: Conditions) -> Race:
    ours, peer = gym.make(name, reward=TRIVIAL), gym.make("CartPole-v1")
    return Race("steps", _stepping(ours, 5000), "CartPole", _stepping(peer, 50_000))


def vector(name: str, count: int, conditions: Conditions) -> Race:
    ours, peer = gym.make_vec(name, count, reward=TRIVIAL, device=conditions.device), gym.make_vec("CartPole-v1", count)
    return Race("steps", _stepping(ours, 500), "vectorised CartPole", _stepping(peer, 2000))


def learned(conditions: Conditions) -> Race:
    policy = policy_of(conditions.device, guided=True)
    keywords: Any = {"tokenizer": policy.vocabulary, "reward": adversarial_reward(policy), "max_length": 20}
    ours, peer = (gym.make_vec(GENERATE, 256, mode, device=conditions.device, **keywords) for mode in (None, "sync"))
    return Race("steps", _stepping(ours, 63), "SyncVectorEnv", _stepping(peer, 21))


def for_sb3(conditions: Conditions) -> Race:
    ours = TextVecEnv(gym.make_vec(GENERATE, 256, reward=TRIVIAL, device=conditions.device))
    make = partial(gym.make, GENERATE, reward=TRIVIAL, tokenizer=ours.task.vocabulary, max_length=ours.task.max_length)
    return Race("steps", _stepping(ours, 200), "DummyVecEnv", _stepping(DummyVecEnv([make] * 256), 21))


def examples(large: tuple[int, int], small: tuple[int, int], conditions: Conditions) -> Race:
    """Make an env of (rows, columns), and play 1,024 episodes whose reward function takes every column."""
    vocabulary = policy_of(conditions.device).vocabulary

    def reward(completions: list[str], **columns: list[Any]) -> list[int]:
        return list(map(len, completions))

    def prepare(count: int, width: int) -> Work:
        rows = [
            {"prompt": f"w{row % 4000} w{row // 4000}", **{f"column{place}": row + place for place in range(width)}}
            for row in range(count)
        ]
        keywords: Any = {"tokenizer": vocabulary, "prompts": rows, "reward": reward, "max_new_tokens": 8}

        def play() -> int:
            _stepping(gym.make_vec(GENERATE, 1024, device=conditions.device, **keywords), 8)()
            return count * width

        return play

    return Race("cells", prepare(*large), "a tenth of it", prepare(*small))


RACES: dict[str, Callable[[Conditions], Race]] = {
    "Single env": partial(single, GENERATE),
    "Single env, Simplify-v0": partial(single, "textenv/Simplify-v0"),
    "Vector env: 1,024 episodes": partial(vector, GENERATE, 1024),
    "Vector env, Transfer-v0: 1,024 episodes": partial(vector, "textenv/Transfer-v0", 1024),
    "Vector env, guider + discriminator: 256 episodes": learned,
    "SB3 VecEnv: 256 episodes": for_sb3,
    "An env of 100,000 prompts": partial(examples, (100_000, 3), (10_000, 3)),
    "An env of 100 columns": partial(examples, (10_000, 100), (10_000, 10)),
}
