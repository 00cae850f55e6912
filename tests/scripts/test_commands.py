import json
import subprocess
import sys

import pytest

from textenv.agents.phases import Progress
from textenv.data.grammar import is_valid
from textenv.runs import Run
from textenv.scripts.display import TrainingDisplay
from textenv.scripts.main import main

QUICK = ["--width", 8, "--mle.steps", 3, "--discriminator-steps", 1, "--rl.batch-size", 4]


@pytest.fixture
def textenv(capfd):
    def call(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        return capfd.readouterr()

    return call


@pytest.fixture
def file(tmp_path, corpus):
    (tmp_path / "lines.txt").write_text("\n".join(corpus.train))
    return tmp_path / "lines.txt"


def test_train_then_resume_then_evaluate(textenv, file, tmp_path, language_model):
    out = tmp_path / "run"
    shown = textenv("train", "generate", "--data", file, "--out", out, "--preset", "paper", "--rl-steps", 1, *QUICK)
    assert all(heading in shown.out for heading in ("Before RL", "After RL", "Self-BLEU-4"))
    assert "REINFORCE 1/1" in shown.err
    assert "already holds a run" in textenv("train", "generate", "--out", out, status=1).err
    assert "REINFORCE 2/2" in textenv("train", "generate", "--out", out, "--resume", "--rl-steps", 2).err
    assert Run(out).record["settings"]["rl"]["baseline"] == "none"
    models = ["--language-model", language_model, "--encoder", language_model]
    figures = json.loads(textenv("evaluate", out, "--json", "-n", 50, "--temperatures", 1, 0.5, *models).out)
    sweep = figures["runs"][str(out)]["sweep"]
    assert (figures["split"], [point["temperature"] for point in sweep]) == ("test", [1, 0.5])
    assert figures["real"]["bleu_2"] > sweep[0]["bleu_2"]
    assert figures["real"]["frechet"] < sweep[0]["frechet"]
    assert "Perplexity" in textenv("evaluate", out, "-n", 50, *models).out


def test_the_report_compares_runs_stands_alone_and_keeps_text_as_text(textenv, run, tmp_path):
    (tmp_path / "lines.txt").write_text("<script>x</script> & b\n<b>b</b> c\n")
    out = tmp_path / "<i>$run^$"
    textenv("train", "generate", "--data", tmp_path / "lines.txt", "--out", out, "--rl-steps", 0, *QUICK)
    textenv("evaluate", out, run.path, "-n", 20, "--language-model", "none", "--encoder", "none")
    page = (out / "report.html").read_text("utf-8")
    assert all(part in page for part in ("&lt;script&gt;x&lt;/script&gt;", str(run.path), "guider + discriminator"))
    assert not any(part in page for part in ("<script", "<b>", "<i>", "http://", "https://"))


def test_resuming_does_not_run_a_file_that_only_the_run_names(textenv, file, tmp_path):
    (tmp_path / "mine.py").write_text("def zero(texts): return [0] * len(texts)")
    flags, reward = ["train", "generate", "--out", tmp_path / "run"], ["--reward", f"{tmp_path}/mine.py:zero"]
    textenv(*flags, *reward, "--data", file, "--rl-steps", 0, *QUICK)
    assert "give it again" in textenv(*flags, "--resume", status=1).err
    assert "reward/zero" in textenv(*flags, *reward, "--resume", "--rl-steps", 1).err


def test_sample_with_the_controller(textenv, run):
    flags = ["sample", run.path, "-n", 40, "--seed", 0]
    plain, steered = textenv(*flags).out, textenv(*flags, "--mpc", "--reward", "validity", "--candidates", 16).out
    assert sum(map(is_valid, steered.splitlines())) > sum(map(is_valid, plain.splitlines())) + 5


def test_sample_is_seeded_and_the_same_in_a_new_process(textenv, run):
    texts = textenv("sample", run.path, "-n", 7, "--seed", 1).out
    assert len(texts.splitlines()) == 7
    assert texts != textenv("sample", run.path, "-n", 7, "--seed", 2).out
    program = "import sys; from textenv.scripts.main import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "sample", run.path, "-n", "7", "--seed", "1"]
    assert subprocess.check_output(command, text=True) == texts


def test_sample_keeps_the_order_and_the_blank_lines_of_its_prompts(textenv, run, tmp_path):
    (tmp_path / "prompts.txt").write_text("two\n\n[bold] the\n")
    first, blank, last = textenv("sample", run.path, "--input", tmp_path / "prompts.txt").out.splitlines()
    assert (first[:4], blank, last[:11]) == ("two ", "", "[bold] the ")


def test_score_prints_one_number(textenv, tmp_path):
    (tmp_path / "a.txt").write_text("A b c.\nx y z w\n")
    (tmp_path / "b.txt").write_text("a b c .\n")
    assert float(textenv("score", "bleu", tmp_path / "a.txt", "--references", tmp_path / "b.txt").out) == 0.5
    assert float(textenv("score", "self-bleu", tmp_path / "a.txt", "-n", 2).out) == 0


@pytest.mark.parametrize(
    "arguments",
    [
        ["sample", "nowhere"],
        ["score", "self-bleu", "nowhere"],
        ["train", "generate", "--out", "x", "--data", "nowhere"],
        ["train", "generate", "--out", "x", "--reward", "nowhere"],
        ["train", "generate", "--out", "x", "--device", "nowhere"],
    ],
)
def test_a_mistake_gets_one_line_that_names_it(textenv, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shown = textenv(*arguments, status=1)
    (line,) = shown.err.strip().splitlines()
    assert "nowhere" in line
    assert not shown.out


def test_help_and_score_do_not_import_pytorch():
    program = "import sys, textenv.scripts.main, textenv.scripts.score; sys.exit('torch' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", program]) == 0


def test_the_live_display_shows_each_term_and_samples_as_text(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    display = TrainingDisplay()
    with display.shown():
        display.report(Progress("rl", 3, 9, {"reward/guider": 0.25}, False, lambda count: ["a [bold]x[/oops]"]))
    shown = capsys.readouterr().err
    assert all(part in shown for part in ("REINFORCE", "3/9", "reward/guider", "0.250", "a [bold]x[/oops]"))


def test_the_speed_benchmark_runs(textenv):
    assert "Sampling an LSTM" in textenv("speed", "--data", "grammar", "--sentences", 64, "--repeats", 1).out
