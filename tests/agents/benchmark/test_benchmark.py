import csv
import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from textenv.agents.benchmark import Benchmark, Trial, summarize, write_results
from textenv.agents.benchmark.trials import evaluate_agent
from textenv.errors import InputError
from textenv.scripts.main import main

OWN_AGENT = """
import numpy as np

class Parrot:
    def __init__(self, entry):
        self.num_timesteps = 0
    def learn(self, total_timesteps):
        self.num_timesteps += total_timesteps
    def predict(self, observation, state=None, episode_start=None):
        return np.full(len(observation), 3), None
"""


@pytest.fixture
def small(run, tmp_path):
    return Benchmark(out=tmp_path, run=run.path, rewards=("guider",), seeds=1, tokens=300, num_envs=16, episodes=16)


def test_every_agent_runs_under_the_budget(small):
    agents = "reinforce,mpc,ppo,a2c,dqn,maskable-ppo,recurrent-ppo"
    random, pretrained, *trained = summarize(replace(small, agents=agents).trials())
    assert [row.agent for row in (random, pretrained, *trained)] == ["random", "pretrained", *agents.split(",")]
    assert pretrained.final["tokens"] == 0
    assert all(300 <= row.final["tokens"] < 900 for row in trained)


def test_it_resumes_and_takes_a_users_agent_and_refuses_other_conditions(small, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_AGENT)
    first, ran = replace(small, agents="reinforce").trials(), []
    second = replace(small, agents=f"reinforce,{tmp_path}/mine.py:Parrot").trials(ran.append)
    assert second[:3] == first
    assert [line.split(",")[0] for line in ran] == [f"{tmp_path}/mine.py:Parrot"]
    with pytest.raises(InputError, match="another tokens"):
        replace(small, tokens=301).trials()


def test_each_agent_keeps_the_learning_rate_that_did_best_on_the_tuning_seed(small):
    trials = replace(small, agents="reinforce", learning_rates=(10.0, 1e-4)).trials()
    assert [(trial.learning_rate, trial.tuning) for trial in trials[2:]] == [(10, True), (1e-4, True), (1e-4, False)]


def test_a_budget_of_seconds_is_spent(small):
    assert replace(small, agents="reinforce", tokens=None, seconds=0.2).trials()[-1].curve[-1]["seconds"] >= 0.2


def test_the_evaluation_does_not_favour_short_episodes():
    class OneEnvStopsAtOnce:
        def predict(self, observation, state, episode_start):
            return np.array([1, 3]), None

    envs = gym.make_vec("textenv/Generate-v0", 2, data=["a a a"], reward=lambda texts: list(map(len, texts)))
    assert evaluate_agent(OneEnvStopsAtOnce(), envs, 10, seed=0)["return"] == len("a a a a") / 2


def test_results_have_students_interval_and_no_spreadsheet_formula(tmp_path):
    curves = [[{"tokens": 10, "seconds": 1, "return": value}] for value in (1.0, 2.0, 3.0)]
    rows = summarize([Trial("reinforce", "-repetition", seed, 1e-3, False, each) for seed, each in enumerate(curves)])
    write_results(rows, tmp_path)
    (row,) = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert (row["reward"], float(row["return"])) == ("'-repetition", 2)
    assert float(row["return_interval"]) == pytest.approx(4.303 / 3**0.5, abs=1e-3)
    assert json.loads((tmp_path / "results.json").read_text())[0]["reward"] == "-repetition"
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("ignore:The reward has been 1")
def test_training_beats_the_untrained_policy(small):
    benchmark = replace(small, agents="reinforce,ppo", rewards=("length(3)",), tokens=6000, episodes=128)
    _, pretrained, *trained = summarize(replace(benchmark, learning_rates=(3e-3,), kl=0.0).trials())
    assert all(row.final["return"] > pretrained.final["return"] + 0.07 for row in trained)


def test_trials_of_an_edited_file_are_run_again(small, tmp_path):
    def trials(reward, token, text, **changes):
        (tmp_path / "reward.py").write_text(f"def fixed(texts): return [{reward}] * len(texts)")
        (tmp_path / "mine.py").write_text(OWN_AGENT.replace(", 3)", f", {token})"))
        (tmp_path / "data.txt").write_text(text)
        files = {"agents": f"{tmp_path}/mine.py:Parrot", "rewards": (f"2 * {tmp_path}/reward.py:fixed",)}
        benchmark, ran = replace(small, data=str(tmp_path / "data.txt"), **files, **changes), []
        returns = {trial.curve[-1]["return"] for trial in benchmark.trials(ran.append)}
        return returns, sum("seed" in line for line in ran)

    assert trials(1, 3, "a cook") == ({2}, 3)
    assert trials(1, 3, "a cook") == ({2}, 0)
    assert trials(1, 10, "a cook") == ({2}, 1)
    assert trials(1, 10, "a poet") == ({2}, 3)
    assert trials(50, 10, "a poet", seeds=2) == ({100}, 6)


def test_a_folder_in_use_or_with_the_users_results_is_refused(small, tmp_path):
    def intrude(message):
        with pytest.raises(InputError, match="in use"):
            replace(small, agents="random").trials()

    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError, match=r"results\.csv"):
        replace(small, agents="random").trials()
    (tmp_path / "results.csv").unlink()
    replace(small, agents="random").trials(intrude)


@pytest.mark.parametrize(("ppo", "seeds", "claimed"), [(0.9, 3, False), (1.1, 3, False), (2, 1, False), (2, 3, True)])
def test_a_lead_is_claimed_only_over_an_agent_that_learned(ppo, seeds, claimed, monkeypatch, tmp_path, capsys):
    def trial(agent, seed, value):
        spent = 10 * (agent != "pretrained")
        point = {"tokens": spent, "seconds": spent, "return": value + 0.1 * seed, "self_bleu": 0, "length": 1}
        return Trial(agent, "length", seed, 1e-3, False, [point])

    returns = {"pretrained": 1, "reinforce": ppo + 0.05, "ppo": ppo}
    trials = [trial(agent, seed, value) for agent, value in returns.items() for seed in range(seeds)]
    monkeypatch.setattr(Benchmark, "trials", lambda self, notify: trials)
    assert main(["benchmark", "--out", str(tmp_path)]) == 0
    assert ("reinforce has ppo's" in capsys.readouterr().out) == claimed
