import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from textenv.agents import GenerateSettings, Reinforce, train_generate
from textenv.data import Example
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.plugins import parse_reward
from textenv.runs import Run
from textenv.tasks.pairs import demonstrations


@pytest.fixture
def moved(run, tmp_path):
    return shutil.copytree(run.path, tmp_path / "moved")


def test_a_moved_run_writes_the_same_texts(run, moved):
    assert Reinforce.load(moved).generate(20, seed=0) == Reinforce.load(run).generate(20, seed=0)


def test_a_run_records_how_it_was_made(run, corpus):
    assert run.record["data"]["sha256"] == corpus.checksum()
    assert {"torch", "textenv", "python"} <= run.record["versions"].keys()
    lines = [json.loads(line) for line in (run.path / "metrics.jsonl").read_text().splitlines()]
    assert [line["phase"] for line in lines] == ["mle", "mle", "discriminator", "rl", "rl"]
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
    assert {file.name for file in moved.rglob("[!.]*") if file.is_file()} == {
        "notes.txt",
        "run.json",
        "vocabulary.json",
    }


def test_a_run_of_format_1_opens_whole_and_resumes(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "fixtures/format-1", tmp_path / "run")
    run, expected = Run(folder), json.loads((folder / "expected.json").read_text())
    real = Episodes.from_texts(run.vocabulary, expected["data"])
    for name in ("policy", "pretrained"):
        log_probs = run.policy(name).log_probs(real, torch.ones(len(real), 4)).sum(1)
        assert log_probs.tolist() == pytest.approx(expected[name], abs=1e-3)
    rewards = parse_reward("guider + discriminator", run=run).score(real).total
    assert rewards.tolist() == pytest.approx(expected["reward"], abs=1e-3)
    settings = replace(GenerateSettings.of(run), rl_steps=1)
    assert train_generate(folder, expected["data"], settings, resume=True).state()["step"] == 1


def test_tensorboard_has_each_figure(run):
    events = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("mle/validation_nll")
    lines = [json.loads(line) for line in (run.path / "metrics.jsonl").read_text().splitlines()][:2]
    assert [event.step for event in events] == [100, 150]
    assert [event.value for event in events] == pytest.approx([line["validation_nll"] for line in lines])


def test_a_save_that_fails_leaves_the_earlier_one_whole(run, tmp_path, monkeypatch):
    agent = Reinforce.load(run)
    agent.save(tmp_path)
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr(torch, "save", lambda state, file: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        agent.save(tmp_path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("task", ["simplify", "transfer"])
def test_a_run_of_format_2_opens_whole(task):
    run = Run(Path(__file__).parents[2] / f"fixtures/format-2/{task}")
    expected = json.loads((run.path / "expected.json").read_text())
    real = demonstrations(run.vocabulary, run.goal(), [Example(*pair) for pair in expected["pairs"]], run.max_length)
    assert run.policy().held_out_nll(real) == pytest.approx(expected["nll"], abs=1e-3)
    reward = parse_reward(expected["reward"], run=run, estimator=run.path)
    assert reward.score(real).total.tolist() == pytest.approx(expected["rewards"], abs=1e-3)


@pytest.fixture
def brief(tiny):
    return replace(tiny, width=8, mle=replace(tiny.mle, steps=2), discriminator_steps=1, rl_steps=0)


def test_a_folder_has_one_writer_at_a_time(run, brief, tmp_path):
    def intrude(progress):
        for write in (
            lambda: train_generate(tmp_path, ["x y", "y z"], brief, overwrite=True),
            lambda: train_generate(tmp_path, ["a b", "b c"], brief, resume=True),
            lambda: Reinforce.load(run).save(tmp_path, overwrite=True),
        ):
            with pytest.raises(InputError, match="in use"):
                write()

    first = train_generate(tmp_path, ["a b", "b c"], brief, report=intrude)
    assert set(first.vocabulary.tokens[3:]) == set("abc")
    assert set(train_generate(tmp_path, ["x y", "y z"], brief, overwrite=True).vocabulary.tokens[3:]) == set("xyz")


def test_resuming_without_a_checkpoint_keeps_the_trained_weights(run, moved, corpus, tiny):
    (moved / "state.pt").unlink()
    with pytest.raises(InputError, match=r"no state\.pt"):
        train_generate(moved, corpus, replace(tiny, rl_steps=4), resume=True)
    assert (Run(moved).checksum(), Run(moved).record) == (run.checksum(), run.record)


@pytest.mark.parametrize("left", [["run.json"], ["run.json", "vocabulary.json"]])
def test_a_run_killed_before_its_first_checkpoint_resumes(brief, tmp_path, left):
    whole = train_generate(tmp_path / "whole", ["a b", "b c"], brief)
    for name in left:
        shutil.copy(whole.path / name, tmp_path)
    assert train_generate(tmp_path, ["a b", "b c"], brief, resume=True).checksum() == whole.checksum()


@pytest.mark.parametrize("name", ["vocabulary.json", "report.html", "run.json", "tensorboard/events.out.tfevents.1"])
def test_no_flag_replaces_a_file_in_a_folder_that_is_no_run(run, brief, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    for flags in ({}, {"resume": True}, {"overwrite": True}):
        with pytest.raises(InputError, match=name):
            train_generate(tmp_path, ["a b", "b c"], brief, **flags)
    with pytest.raises(InputError, match=name):
        Reinforce.load(run).save(tmp_path, overwrite=True)
    assert [file.read_text() for file in tmp_path.rglob("*") if file.is_file()] == ['{"mine": 1}']
