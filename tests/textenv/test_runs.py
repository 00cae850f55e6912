import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from textenv.agents import GenerateSettings, Reinforce, train_generate
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.plugins import parse_reward
from textenv.runs import Run


@pytest.fixture
def moved(run, tmp_path):
    return shutil.copytree(run.path, tmp_path / "moved")


def test_a_moved_run_writes_the_same_texts(run, moved):
    assert Reinforce.load(moved).generate(20, seed=0) == Reinforce.load(run).generate(20, seed=0)


def test_a_run_records_how_it_was_made(run, corpus):
    assert run.record["data"]["sha256"] == corpus.checksum()
    assert {"torch", "textenv", "python"} <= run.record["versions"].keys()
    lines = [json.loads(line) for line in (run.path / "metrics.jsonl").read_text().splitlines()]
    assert [line["phase"] for line in lines] == ["mle", "mle", "discriminator", "rl"]
    assert {"reward/guider", "reward/discriminator", "kl", "validation_nll"} <= lines[-1].keys()


@pytest.mark.parametrize("name", ["run.json", "vocabulary.json", "policy.safetensors", "state.pt"])
def test_a_damaged_file_is_named(moved, name):
    content = (moved / name).read_bytes()
    (moved / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=name):
        Run(moved).policy(), Run(moved).state()


def test_a_newer_format_is_refused(moved):
    Run(moved).amend(format=99)
    with pytest.raises(InputError, match="format 99"):
        Run(moved)


def test_a_run_is_replaced_only_when_asked_and_other_files_never_are(run, moved):
    (moved / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="already holds a run"):
        Run.create(moved, run.vocabulary, 5, overwrite=False)
    Run.create(moved, run.vocabulary, 5, overwrite=True)
    assert {file.name for file in moved.iterdir()} == {"notes.txt", "run.json", "vocabulary.json"}


def test_a_run_of_format_1_opens_whole_and_resumes(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path / "run")
    run, expected = Run(folder), json.loads((folder / "expected.json").read_text())
    real = Episodes.from_texts(run.vocabulary, expected["data"])
    for name in ("policy", "pretrained"):
        log_probs = run.policy(name).log_probs(real, torch.ones(len(real), 4)).sum(1)
        assert log_probs.tolist() == pytest.approx(expected[name], abs=1e-3)
    rewards = parse_reward("guider + discriminator", run=run).score(real).total
    assert rewards.tolist() == pytest.approx(expected["reward"], abs=1e-3)
    settings = replace(GenerateSettings.of(run), rl_steps=1)
    assert train_generate(folder, expected["data"], settings, resume=True).state()["step"] == 1
