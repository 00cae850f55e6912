"""A new task takes one file: its data, its reward and a call to `textenv.register`."""

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

import textenv
from textenv.agents import Reinforce, ReinforceSettings
from textenv.data import Corpus
from textenv.tasks import Task

ID = "toy/Colours-v0"


def says_red(completions, **ignored):
    return [text.split().count("red") / 4 for text in completions]


class ColoursTask(Task):
    """Say "red" as often as possible."""

    default_reward = staticmethod(says_red)

    @staticmethod
    def load_data(data):
        return Corpus(["red green blue", "pink grey black"])


@pytest.fixture(autouse=True)
def registered():
    textenv.register(ID, ColoursTask, max_length=4)
    yield
    del gym.registry[ID]


def test_it_passes_gymnasiums_checker():
    check_env(gym.make(ID).unwrapped, skip_render_check=True)


def test_reinforce_learns_it():
    settings = ReinforceSettings(batch_size=32, learning_rate=3e-3, kl=0.0)
    agent = Reinforce(gym.make_vec(ID, 32), settings=settings, seed=0, device="cpu")
    assert sum(says_red(agent.generate(100, seed=0))) < 30
    for _ in range(20):
        agent.update()
    assert sum(says_red(agent.generate(100, seed=0))) > 80
