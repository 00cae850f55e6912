import json
import shutil

import pytest

from textenv.agents import Reinforce
from textenv.errors import InputError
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
