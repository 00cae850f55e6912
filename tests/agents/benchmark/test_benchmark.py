import csv
import io
import json
from dataclasses import replace
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
import torch

from textenv.agents.benchmark import Benchmark, Trial, summarize, write_results
from textenv.agents.benchmark.contestants import CONTESTANTS, Entry
from textenv.agents.benchmark.evaluation import evaluate_agent
from textenv.agents.benchmark.results import findings
from textenv.agents.benchmark.tables import latex, markdown
from textenv.errors import InputError
from textenv.policies import LstmPolicy
from textenv.rewards import Episodes, Length, Teacher
from textenv.scripts.main import main
from textenv.tokenization.vocabulary import WordVocabulary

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
    evaluation = evaluate_agent(OneEnvStopsAtOnce(), envs, 10, seed=0, measures={"two": Length(2)})
    assert evaluation["return"] == len("a a a a") / 2
    assert evaluation["measure/two"] == 0.5 / 2
    assert evaluation["samples"] == ["", "a a a a"] * 5


@pytest.mark.parametrize("name", ["reinforce", "ppo", "maskable-ppo", "recurrent-ppo", "dqn", "random"])
def test_the_kl_and_a_teachers_return_are_those_summed_over_every_text(name):
    letters = WordVocabulary(["a", "b"])
    own, start, teacher = (LstmPolicy(letters, 8, dropout=0) for _ in range(3))
    own.bias.data[3], start.bias.data[4], teacher.bias.data[1] = 1.5, 1, 1
    texts = Episodes.from_texts(letters, [" ".join(words) for n in range(4) for words in product("ab", repeat=n)])
    texts = Episodes(letters, texts.ids[:, :3], texts.lengths.clamp(max=3), texts.prompt_lengths)
    log_p, log_start, log_teacher = (each.log_probs(texts, each.prior(15)).sum(1) for each in (own, start, teacher))
    if name == "random":
        log_p = -texts.lengths * np.log(3)
    if name == "dqn":
        log_p = torch.tensor([0.0 if text == "a a a" else -100 for text in texts.texts])
    envs = gym.make_vec("textenv/Generate-v0", 512, tokenizer=letters, max_length=3, reward=Teacher(teacher))
    evaluation = evaluate_agent(CONTESTANTS[name](Entry(envs, own, 0, 0.0, 1e-3, "cpu")), envs, 4000, 0, start)
    assert evaluation["kl"] == pytest.approx((log_p.exp() @ (log_p - log_start)).item(), abs=0.08)
    assert evaluation["return"] == pytest.approx((log_p.exp() @ (log_teacher - log_p)).item(), abs=0.08)


@pytest.mark.filterwarnings("ignore:The reward has been")
def test_a_chat_model_from_the_command_line_is_tuned_on_training_prompts_and_evaluated_on_others(
    chat_model, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my.py").write_text(
        "def price(completions, worth): return worth\ndef tokens(completion_ids): return list(map(len, completion_ids))"
    )
    for name, worth in (("train", 1), ("test", 2)):
        row = {"prompt": [{"role": "user", "content": f"a {name}"}], "worth": worth}
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(row))
    flags = "--lora 2 --prompts train.jsonl --eval-prompts test.jsonl --env-kwargs max_new_tokens=1 stop=!? --seeds 1"
    flags += " --rewards my.py:price --measures my.py:tokens --agents reinforce,a2c --learning-rates 1e-3 1e-2"
    flags += " --tokens 10 --num-envs 4 --episodes 4 --out out"
    assert main(["benchmark", "--model", chat_model, *flags.split()]) == 0
    assert "a2c's best learning rate, 0.001, is at an edge" in capsys.readouterr().out
    trials = json.loads((tmp_path / "out/trials.json").read_text())["trials"]
    assert {(trial["tuning"], trial["curve"][-1]["return"]) for trial in trials} == {(True, 1), (False, 2)}
    rows = {row["agent"]: row for row in csv.DictReader((tmp_path / "out/results.csv").read_text().splitlines())}
    assert {float(row["measure/my.py:tokens"]) for row in rows.values()} == {1}
    assert float(rows["pretrained"]["kl"]) == pytest.approx(0, abs=1e-5)
    samples = list(csv.DictReader(io.StringIO((tmp_path / "out/samples.csv").read_bytes().decode(), "")))
    assert [row["text"][:7] for row in samples] == ["a test\n"] * 16
    (tmp_path / "test.jsonl").write_text(json.dumps(row | {"worth": 3}))
    assert main(["benchmark", "--model", chat_model, *flags.split(), "--agents", "random"]) == 0
    assert "| pretrained | 3.000 |" in (tmp_path / "out/table.md").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env_kwargs": ("max_length",)}, "NAME=VALUE"),
        ({"env_kwargs": ("colour=3",)}, "Cannot make the env.*colour"),
        ({"env_kwargs": ("device=cpu",)}, "Use --device"),
        ({"measures": ("blue",)}, "no reward 'blue'"),
        ({"model": "gpt2"}, "not both"),
        ({"lora": 4}, "Hugging Face"),
        ({"agents": "mpc", "rewards": "a teacher"}, "own log-probabilities"),
    ],
)
def test_a_bad_flag_is_refused_before_any_trial(small, changes, message):
    if "rewards" in changes:
        changes = changes | {"rewards": (f"teacher('{small.run}')",)}
    with pytest.raises(InputError, match=message):
        replace(small, **changes).trials(pytest.fail)


@pytest.mark.parametrize(("best", "bold"), [(1.4, False), (1.6, True)])
def test_the_tables_escape_names_and_mark_only_a_lead_outside_the_intervals(best, bold):
    def trial(agent, seed, value):
        point = {"tokens": 1000, "seconds": 1, "return": value + 0.1 * seed, "self_bleu": 0.5, "length": 2}
        return Trial(agent, "a_b * c", seed, 1e-3, False, [point | ({"kl": seed} if agent == "pretrained" else {})])

    rows = summarize([trial(a, seed, v) for a, v in (("pretrained", 1), ("my_%.py:x", best)) for seed in range(3)])
    cell = f"{best + 0.1:.3f} ± 0.248"
    assert "| pretrained | 1.100 ± 0.248 | 1.00 ± 2.48 | 0.500 ± 0.000 | 2.0 | 1,000 | 1.0 |" in markdown(rows)
    assert rf"| my\_%.py:x | {f'**{cell}**' if bold else cell} |  |" in markdown(rows)
    cell = cell.replace("±", r"$\pm$")
    assert r"my\_\%.py:x & " + (rf"\textbf{{{cell}}}" if bold else cell) + " &  & " in latex(rows)
    assert r"\texttt{a\_b * c}" in latex(rows)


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


@pytest.mark.parametrize(
    ("ppo", "ours", "seeds", "claimed"), [(1.1, 3, 3, False), (2, 2.4, 3, False), (2, 3, 1, False), (2, 3, 3, True)]
)
def test_a_lead_is_claimed_only_outside_the_intervals_and_over_an_agent_that_learned(
    ppo, ours, seeds, claimed, monkeypatch, tmp_path, capsys
):
    def trial(agent, seed, value):
        spent = 10 * (agent != "pretrained")
        point = {"tokens": spent, "seconds": spent, "return": value + 0.1 * seed, "self_bleu": 0, "length": 1}
        return Trial(agent, "length", seed, 1e-3, False, [point])

    returns = {"pretrained": 1, "reinforce": ours, "ppo": ppo}
    trials = [trial(agent, seed, value) for agent, value in returns.items() for seed in range(seeds)]
    monkeypatch.setattr(Benchmark, "trials", lambda self, notify: trials)
    assert main(["benchmark", "--out", str(tmp_path)]) == 0
    assert ("reinforce passed ppo's" in capsys.readouterr().out) == claimed


def test_agents_are_compared_at_the_highest_kl_that_both_reached():
    curves = {"pretrained": [(0, 0.0)], "reinforce": [(1, 2.0), (2, 3.0)], "ppo": [(4, 2.0), (8, 5.0)]}
    trials = [
        Trial(
            agent,
            "r",
            seed,
            0.1,
            False,
            [{"tokens": kl, "seconds": kl, "kl": kl, "return": value + seed / 100} for kl, value in points],
        )
        for (agent, points), seed in product(curves.items(), (-1, 0, 1))
    ]
    expected = "At a KL of 2.00, which both reached, reinforce had 3.000 ± 0.025 and ppo 1.000 ± 0.025."
    assert expected in findings(summarize(trials))


def test_the_default_reinforce_keeps_its_rate_while_others_are_tuned(small):
    trials = replace(small, agents="reinforce-default", learning_rates=(0.1, 0.2)).trials()
    assert {(trial.learning_rate, trial.tuning) for trial in trials} == {(3e-4, False)}
