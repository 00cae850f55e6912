"""The example scripts and the docs' Python blocks, run as a user would run them."""

import re
import runpy
import shlex
import shutil
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import gymnasium as gym
import pytest

from textenv.agents import train_generate
from textenv.runs import Run
from textenv.scripts.main import main

ROOT = Path(__file__).parents[2]
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = ROOT / "scripts/examples"


@pytest.fixture
def example(run, monkeypatch, capsys):
    def lines(name):
        monkeypatch.setattr(sys, "argv", [name, str(run.path)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    yield lines
    gym.registry.pop("Alphabet-v0", None)


def test_swapping_rewards(example):
    assert example("swap_rewards.py")[::4] == ["guider + discriminator", "length", "0.5 * length + no_articles"]


def test_the_dense_plugin_alliterates(example):
    texts = example("dense_plugin.py")
    assert fmean(sum(a[0] == b[0] for a, b in pairwise(text.split())) for text in texts) > 1.5


def test_an_env_of_ones_own_is_learned_and_benchmarked(example, monkeypatch, tmp_path, capsys):
    assert all(sum(a < b for a, b in pairwise(text.split())) >= 3 for text in example("own_env.py"))
    del gym.registry["Alphabet-v0"]
    monkeypatch.chdir(EXAMPLES)
    flags = ["--env", "own_env:Alphabet-v0", "--agents", "reinforce,a2c", "--seeds", "2", "--tokens", "2000"]
    assert main(["benchmark", *flags, "--episodes", "32", "--out", str(tmp_path)]) == 0
    assert re.search(r"a2c +\d\.\d+ ± \d", capsys.readouterr().out)


def test_training_with_sb3(example):
    before, after = map(float, re.findall(r"-?\d+\.\d+", example("train_with_sb3.py")[-1]))
    assert after > before + 0.07


@pytest.mark.filterwarnings("ignore:.*ran to max_length")
@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_the_docs_examples_run(page, run, simplifier, transferrer, models, chat_model, tmp_path, monkeypatch):
    """With tiny runs and models in place of the real ones, and a hundredth of each budget."""
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    code = "\n".join(blocks)
    stand_ins = {"runs/coco": run.path, "runs/simple": simplifier.path, "runs/moods": transferrer.path}
    stand_ins |= {
        "distilbert/distilgpt2": models["gpt2"],
        "openai-community/gpt2": models["gpt2"],
        SENTIMENT: models["bert"],
        CHAT: chat_model,
    }
    for name, folder in stand_ins.items():
        if f'"{name}"' in code:
            shutil.copytree(folder, tmp_path / name)
    for block in blocks:
        if file := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / file[1]).write_text(block)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with patch.dict(gym.registry):
        exec(re.sub(r"(learn\(|\(steps=)(\d+_[\d_]+)", r"\1\2 // 100", code), {})
    for command in re.findall(r"^textenv (benchmark --run runs/tutorial .*?)```", page.read_text("utf-8"), re.S | re.M):
        small = ["--tokens", "400", "--seeds", "1", "--episodes", "8", "--num-envs", "16"]
        assert main([*shlex.split(command.replace("\\\n", "")), *small]) == 0
        assert (tmp_path / "runs/tutorial-benchmark/curves.png").exists()


def test_a_reasoning_gym_set_is_scored_by_its_own_verifier(chat_model, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", chat_model])
    script = {}
    exec((EXAMPLES / "reasoning_gym_task.py").read_text().replace("10_000", "1"), script)
    entry = script["rows"][0]["entry"]
    replies = [[{"role": "assistant", "content": text}] for text in (f"It is {entry['answer']}.", "")]
    assert script["solved"](replies, [entry] * 2) == [1, 0]
    assert len(script["rewards"]) == 1


def test_no_held_out_sum_is_trained_on_in_either_order():
    sums = runpy.run_path(str(ROOT / "scripts/experiments/sums.py"))
    train, validation, test = (
        {frozenset(re.findall(r"\d+", row["prompt"][0]["content"])) for row in sums[name]}
        for name in ("TRAIN", "VALIDATION", "TEST")
    )
    assert (len(train | validation | test), len(validation), len(test)) == (len(train) + 200, 100, 100)


def test_the_controller_experiment_prints_its_table(run, tmp_path, capsys):
    script = runpy.run_path(str(ROOT / "scripts/experiments/controller.py"))
    script["compare"](str(run.path), "length(5)", tmp_path, texts=8, samples=(1, 4), particles=(2,), value_tokens=100)
    rows = [line.split(" | ")[0] for line in capsys.readouterr().out.splitlines()[2:]]
    assert rows == ["| Best of 1", "| Best of 4", "| Controller, 2 particles", "| Controller with a value, 2 particles"]
    script["plot"](tmp_path / "curves.png", [tmp_path])
    assert (tmp_path / "curves.png").exists()


def test_the_ablation_prints_a_row_for_each_part(tiny, language_model, tmp_path, capsys):
    brief = replace(tiny, width=8, mle=replace(tiny.mle, steps=20), discriminator_steps=1, rl_steps=1)
    run, rows = train_generate(tmp_path / "run", "grammar", brief), ("mle", "guider", "run")
    ablate = runpy.run_path(str(ROOT / "scripts/experiments/ablation.py"))["ablate"]
    ablate(run.path, tmp_path / "out", rows, texts=20, judged=5, language_model=language_model)
    assert tuple(line.split()[1] for line in capsys.readouterr().out.splitlines()[2:]) == rows
    assert Run(tmp_path / "out/guider").record["settings"]["reward"] == "guider"


def test_the_formula_orders_the_grammars_pairs(public_data, capsys):
    runpy.run_path(str(ROOT / "scripts/experiments/estimator.py"))["check"]("formula", "grammar", 50)
    ordered, moved = map(float, re.findall(r"\d+\.\d+", capsys.readouterr().out)[-2:])
    assert (ordered > 90, moved) == (True, 0)
