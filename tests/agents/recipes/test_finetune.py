import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from textenv.agents import FinetuneSettings, Reinforce, ReinforceSettings, train_finetune
from textenv.agents.recipes import phases
from textenv.errors import InputError
from textenv.runs import Run
from textenv.scripts.main import main

ROWS = [{"prompt": f"two poets read {number}", "reference": "the the the"} for number in range(120)]


@pytest.fixture
def table(tmp_path):
    (tmp_path / "prompts.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    return str(tmp_path / "prompts.jsonl")


@pytest.mark.parametrize("kind", ["chat", "t5"])
def test_a_table_and_a_rewards_name_are_enough(models, chat_model, table, tmp_path, capfd, kind):
    out, model = str(tmp_path / "run"), [chat_model, "--chat"] if kind == "chat" else [models["t5"], "--lora", "0"]
    flags = ["--reward", "chrf", "--max-new-tokens", "4", "--rl-steps", "25", "--rl.learning-rate", "0.01"]
    assert main(["train", "finetune", "--prompts", table, "--out", out, *flags, "--model", *model]) == 0
    assert "→" in capfd.readouterr().out
    assert main(["evaluate", out, "--json", "--language-model", "none", "--encoder", "none"]) == 0
    ((title, columns),) = json.loads(capfd.readouterr().out).items()
    assert "test prompts" in title
    assert columns["After RL"]["reward"] > columns["Before RL"]["reward"] + 0.05
    assert main(["sample", out, "--prompt", "two poets " * 40, "-n", "1", "--temperature", "0"]) == 0
    assert not capfd.readouterr().out.startswith("two poets two")
    assert main(["train", "finetune", "--out", out, "--resume", "--rl-steps", "26"]) == 0
    assert Run(out).state()["step"] == 26


@pytest.mark.parametrize("lora", [0, 2])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(chat_model, tmp_path, monkeypatch, lora):
    def interrupt(progress):
        if progress.step == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(phases, "CHECKPOINT_EVERY", 8)
    rl = ReinforceSettings(batch_size=8, baseline="group", learning_rate=0.01)
    settings = FinetuneSettings(
        model=chat_model, reward="chrf", lora=lora, max_new_tokens=3, stop=("e",), rl_steps=4, rl=rl
    )
    whole = train_finetune(tmp_path / "a", ROWS[:8], settings)
    with pytest.raises(KeyboardInterrupt):
        train_finetune(tmp_path / "b", ROWS[:8], settings, report=interrupt)
    resumed = train_finetune(tmp_path / "b", ROWS[:8], settings, resume=True)
    torch.testing.assert_close(*(run.state()["parts"]["policy"] for run in (resumed, whole)), atol=0, rtol=0)


def test_a_missing_column_shows_before_anything_is_written(chat_model, tmp_path):
    with pytest.raises(InputError, match="column="):
        train_finetune(tmp_path / "run", ["a cook"], FinetuneSettings(model=chat_model, reward="chrf"))
    assert not (tmp_path / "run").exists()


def test_a_run_of_format_3_opens_whole_and_resumes(tmp_path, monkeypatch):
    """Its base is named by a relative path, as a name on the Hub would be."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[2] / "fixtures/format-3", tmp_path / "fixture"))
    expected, agent = json.loads(Path("expected.json").read_text()), Reinforce.load("finetune")
    episodes = agent.write(agent.task.pose(expected["rows"]), 0)
    assert episodes.completion_ids == expected["ids"]
    log_probs = agent.policy.log_probs(episodes, agent.policy.prior(len(episodes))).sum(1)
    assert log_probs.tolist() == pytest.approx(expected["log_probs"], abs=1e-3)
    settings = replace(FinetuneSettings.of(Run("finetune")), rl_steps=3)
    assert train_finetune("finetune", expected["rows"], settings, resume=True).state()["step"] == 3


@pytest.mark.parametrize(("reward", "expected"), [("keywords(['the'], required=True)", 1), ("teacher({model!r})", 0)])
def test_validation_and_evaluation_measure_what_training_does(chat_model, table, tmp_path, capfd, reward, expected):
    """A constraint holds there too, and a policy that is its own teacher earns 0."""
    out, reward = str(tmp_path / "run"), reward.format(model=str(chat_model))
    flags = ["--reward", reward, "--max-new-tokens", "4", "--rl-steps", "1", "--rl.learning-rate", "0"]
    assert main(["train", "finetune", "--prompts", table, "--out", out, "--model", chat_model, *flags]) == 0
    first = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[0])
    capfd.readouterr()
    assert main(["evaluate", out, "--json", "--language-model", "none", "--encoder", "none"]) == 0
    (columns,) = json.loads(capfd.readouterr().out).values()
    assert [first["validation_reward"], columns["After RL"]["reward"]] == pytest.approx([expected] * 2, abs=1e-3)
