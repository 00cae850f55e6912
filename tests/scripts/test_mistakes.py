"""What newcomers get wrong. Each mistake is named, and none gives a wrong result in silence."""

import json
import shutil
from dataclasses import replace

import gymnasium as gym
import pytest

from textenv.agents import GuiderMPC, Reinforce, SimplifySettings, train_generate
from textenv.data import load_corpus, load_styles
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.rewards import DenseReward, Length, as_reward
from textenv.runs import Run
from textenv.scripts.main import main
from textenv.tasks.estimators import Readability
from textenv.tasks.levels import Levels

ID = "textenv/Generate-v0"


@pytest.fixture
def files(tmp_path, monkeypatch, corpus):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "formal.txt").write_text("\n".join(corpus.train[:150]))
    (tmp_path / "casual.txt").write_text("\n".join(corpus.train[150:170]))
    (tmp_path / "recipes.csv").write_text("Id,Title\n1,Soup\n")


class Stateless(DenseReward):
    def advance(self, chunk, state):
        return chunk.ids * 1.0


def scored(run, reward):
    return as_reward(reward).score(Episodes.from_texts(run.vocabulary, ["a cook", "two poets"]))


MISTAKES = {
    "lists files": lambda run: gym.make(ID, data=["formal.txt", "mistyped.txt"]),
    "a file for each style": lambda run: load_styles("formal.txt"),
    "no column 'titel'.*Did you mean 'title'": lambda run: load_corpus("recipes.csv#Titel"),
    "prompts= is a list or a file": lambda run: gym.make(ID, prompts="a cook " * 100),
    "sources= is a list or a file": lambda run: gym.make("textenv/Simplify-v0", sources="A sentence."),
    "Give the env data=": lambda run: gym.make(ID, tokenizer=run, reward="bleu"),
    "in a list": lambda run: Episodes.from_texts(run.vocabulary, "a cook"),
    "Episodes.from_texts": lambda run: Length(3).score(["a cook"]),
    "prompt= or source=": lambda run: Reinforce.load(run).generate("a cook"),
    "C2 is a CEFR level": lambda run: Levels(Readability()).targets(["a cook"], ["C2"]),
    "as transformer": lambda run: SimplifySettings(model="Transformer"),
    "returned None": lambda run: scored(run, lambda texts: None),
    "the values, and the state": lambda run: scored(run, Stateless()),
    r"ZeroDivisionError.*test_mistakes.py, line \d+": lambda run: scored(run, lambda texts: 1 / 0),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused_with_its_fix(run, files, message):
    with pytest.raises(InputError, match=message):
        MISTAKES[message](run)


def test_a_list_of_files_is_a_file_for_each_style(files):
    assert load_styles(["formal.txt", "casual.txt"]) == load_styles("formal.txt,casual.txt")


def test_words_that_a_policy_cannot_read_are_named(run):
    for ask in (
        lambda prompt: Reinforce.load(run).generate(prompt=prompt),
        lambda prompt: gym.make(ID, tokenizer=run, prompts=[prompt]),
    ):
        with pytest.warns(UserWarning, match=r"lacks 'Two' \(it has 'two'\), 'zebras'\."):
            ask("Two happy zebras")


def test_resuming_cannot_take_back_updates(run, corpus, tiny, tmp_path):
    shutil.copytree(run.path, out := tmp_path / "run")
    with pytest.raises(InputError, match="has had 3 updates"):
        train_generate(out, corpus, replace(tiny, rl_steps=2), resume=True)
    assert Run(out).record == run.record


def test_a_small_corpus_is_compared_with_as_many_samples(run, files, capsys):
    flags = ["--data", "formal.txt", "--html", "r.html", "--language-model", "none", "--encoder", "none", "--json"]
    assert main(["evaluate", str(run.path), *flags, "--self-bleu", "0.001"]) == 0
    out, err = capsys.readouterr()
    metrics = json.loads(out)
    assert metrics["real"]["texts"] == metrics["runs"][str(run.path)]["sweep"][0]["texts"] < 150
    assert "does not reach" in err
    assert main(["evaluate", str(run.path), *flags, "-n", "400"]) == 0
    assert f"use -n {metrics['real']['texts']}" in capsys.readouterr().err


def test_the_command_line_uses_a_saved_controller_and_says_what_it_leaves_out(run, tmp_path, capsys):
    env = gym.make("textenv/Generate-v0", tokenizer=run, reward="length(5)")
    GuiderMPC(run, env, particles=3, candidates=2).learn(1).save(tmp_path)
    command = ["sample", str(tmp_path), "--mpc", "-n", "4", "--seed", "1"]
    assert main([*command, "--reward", "length(5)", "--candidates", "5"]) == 0
    assert capsys.readouterr().out.splitlines() == GuiderMPC.load(tmp_path, env, seed=1, candidates=5).generate(4)
    assert main(command) == 0
    assert "value is not used: it is of length" in capsys.readouterr().err
    assert main(["sample", str(tmp_path), "--candidates", "3"]) == 1
    assert "--mpc" in capsys.readouterr().err


def test_a_reward_divides(run):
    assert scored(run, Length(2) / 4).total.tolist() == [0.25, 0.25]
