import json
import shutil
import subprocess
import sys
import time

import pytest

from textenv.agents.recipes.phases import Progress
from textenv.data import load_styles
from textenv.data.grammar import is_valid
from textenv.runs import Run
from textenv.scripts.display import TrainingDisplay
from textenv.scripts.main import main

pytestmark = pytest.mark.filterwarnings("ignore:.*ran to max_length")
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
    metrics = json.loads(textenv("evaluate", out, "--json", "-n", 50, "--temperatures", 1, 0.5, *models).out)
    sweep = metrics["runs"][str(out)]["sweep"]
    assert (metrics["split"], [point["temperature"] for point in sweep]) == ("test", [1, 0.5])
    assert metrics["real"]["bleu_2"] > sweep[0]["bleu_2"]
    assert metrics["real"]["frechet"] < sweep[0]["frechet"]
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
    assert "give the same one again" in textenv(*flags, "--resume", status=1).err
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


@pytest.mark.filterwarnings("ignore:The vocabulary lacks")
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
        ["train", "generate", "--out", "nowhere", "--resume", *QUICK, "--rl-steps", 0],
        ["train", "generate", "--out", "x", "--data", "nowhere"],
        ["train", "generate", "--out", "x", "--reward", "nowhere"],
        ["train", "generate", "--out", "x", "--device", "nowhere"],
    ],
)
def test_a_mistake_gets_one_line_that_names_it(textenv, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shown = textenv(*arguments, status=1)
    (line,) = (line for line in shown.err.splitlines() if line.startswith("textenv: "))
    assert shown.err.strip().endswith(line)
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
    assert "CartPole" in textenv("speed", "--only", "^Single env$", "--repeats", 1).out


def test_simplifying_from_a_table_to_a_report(textenv, pairs, models, tmp_path):
    rows = [f"{pair.source}\t{pair.text}\t{pair.level}" for pair in pairs.train[:200]]
    (table := tmp_path / "pairs.tsv").write_text("\n".join(["Complex\tSimple\tLevel", *rows]))
    level, out = tmp_path / "level", tmp_path / "simple"
    textenv("train", "difficulty", "--data", f"{table}#simple", "--out", level, "--model", "formula")
    assert json.loads(textenv("evaluate", level, "--json").out).popitem()[1][str(level)]["rmse"] < 0.35
    quick = ["--model", "transformer", "--width", 32, "--mle.steps", 60, "--rl-steps", 1, "--reward", "difficulty"]
    assert "→" in textenv("train", "simplify", "--data", table, "--out", out, "--estimator", level, *quick).out
    shutil.rmtree(level)
    judges = ["--language-model", models["gpt2"], "--encoder", models["gpt2"], "--second-estimator", "formula"]
    aimed, by_default, ladder = json.loads(textenv("evaluate", out, "--json", "--mpc", *judges).out).values()
    assert list(aimed) == ["Copy", "Truncate", "Before RL", "After RL", "Controller"]
    assert aimed["Truncate"]["rmse"] < aimed["Copy"]["rmse"]
    assert aimed["Truncate"]["reward"] > aimed["Copy"]["reward"]
    assert (by_default["Copy"]["unchanged"], by_default["Copy"]["sari_add"], len(ladder)) == (1, 0, 6)
    assert "<del>" in (out / "report.html").read_text("utf-8")


def test_rewriting_a_file_keeps_its_lines_and_never_cuts_one(textenv, simplifier, pairs, tmp_path):
    sources = [pair.source for pair in pairs.test[:2]]
    (file := tmp_path / "in.txt").write_text(f"{sources[0]}\n\n{sources[1]}\n")
    for flags in (["--target", "a1"], ["--target", 1, "--mpc", "--reward", "difficulty"], []):
        first, blank, last = textenv("sample", simplifier.path, "--input", file, *flags).out.splitlines()
        assert (len(first) < len(sources[0]), blank, len(last) < len(sources[1])) == (True, "", True)
    first, blank, last = textenv("score", "difficulty", file, "--estimator", simplifier.path).out.splitlines()
    assert (float(first) > 1.3, blank) == (True, "")
    file.write_text(f"{sources[0]}\n{sources[0] * 9}")
    assert "in.txt, line 2, has" in textenv("sample", simplifier.path, "--input", file, status=1).err


def test_transfer_from_a_file_for_each_style(textenv, styles, models, tmp_path):
    files, out = [tmp_path / "Negative.txt", tmp_path / "positive.txt"], tmp_path / "run"
    for file, style in zip(files, ("cross", "glad"), strict=True):
        file.write_text("\n".join(styles[style]))
    quick = ["--model", "transformer", "--width", 32, "--mle.steps", 120, "--rl-steps", 0, "--reward", "style"]
    textenv("train", "transfer", "--data", *files, "--out", out, *quick, "--mle.learning-rate", 0.005)
    assert "styles Negative, positive" in textenv("sample", out, "--source", "x", "--target", "x", status=1).err
    judges = ["--language-model", "none", "--encoder", "none", "--classifier", models["bert"], "--split", "train"]
    (columns,) = json.loads(textenv("evaluate", out, "--json", *judges).out).values()
    assert (columns["Copy"]["accuracy"], round(columns["Copy"]["source_bleu"])) == (0, 100)
    assert columns[str(out)]["accuracy"] > 0.9
    assert columns[str(out)]["reward"] > columns["Copy"]["reward"] + 0.5
    (same := tmp_path / "same.txt").write_text("\n".join(example.text for example in load_styles(files).train))
    (columns,) = json.loads(textenv("evaluate", out, "--json", *judges, "--outputs", same, "-n", 20).out).values()
    assert columns["same.txt"] == columns["Copy"]
    assert "60 lines" in textenv("evaluate", out, *judges, "--outputs", files[0], status=1).err


@pytest.mark.parametrize("flags", [[], ["--characters"]])
def test_five_lines_in_any_script_train(textenv, tmp_path, flags):
    lines = ["猫が好きです。", "Zoë aime <eos> le café", "犬 [bold] <3>", "Привет, мир!", "猫と犬。"]
    (tmp_path / "five.txt").write_text("\n".join(lines), "utf-16")
    quick = ["--no-guider", "--width", 48, "--dropout", 0, "--mle.weight-decay", 0, "--discriminator-steps", 1]
    textenv(
        "train", "generate", "--data", tmp_path / "five.txt", "--out", tmp_path / "run", "--rl-steps", 0, *quick, *flags
    )
    assert set(lines) <= set(textenv("sample", tmp_path / "run", "-n", 100, "--seed", 0).out.splitlines())


def test_evaluate_uses_the_trained_reward_and_runs_a_file_only_if_given_again(textenv, file, tmp_path):
    ran, out = tmp_path / "ran", tmp_path / "run"
    (tmp_path / "mine.py").write_text(f"open({str(ran)!r}, 'w').close()\ndef seven(texts): return [7] * len(texts)")
    reward = ["--reward", f"{tmp_path}/mine.py:seven"]
    textenv("train", "generate", "--data", file, "--out", out, "--rl-steps", 0, *reward, *QUICK)
    ran.unlink()

    def evaluate(*flags):
        shown = textenv("evaluate", out, "--json", "-n", 20, "--language-model", "none", "--encoder", "none", *flags)
        return json.loads(shown.out)["runs"][str(out)]["sweep"][0], shown.err

    metrics, told = evaluate()
    assert ("reward" in metrics, "--reward" in told, ran.exists()) == (False, True, False)
    assert evaluate(*reward)[0]["reward"] == 7
    Run(out).amend(settings=Run(out).record["settings"] | {"reward": "0 * length(5)"})
    assert evaluate()[0]["reward"] == 0
    assert "length</code>" in (out / "report.html").read_text("utf-8")


def test_a_log_file_names_each_slow_stage_as_it_starts(textenv, pairs, tmp_path):
    rows = [f"{pair.source}\t{pair.text}" for pair in pairs.train[:12]]
    (table := tmp_path / "pairs.tsv").write_text("\n".join(["Complex\tSimple", *rows]))
    quick = ["--model", "lstm", "--width", 8, "--mle.steps", 2, "--rl-steps", 1, "--reward", "difficulty"]
    log = textenv("train", "simplify", "--data", table, "--out", tmp_path / "run", *quick).err
    stages = ["Reading", "Preparing the model", "Estimating the levels", "Trying the reward", "Likelihood: starting"]
    stages += ["Likelihood 2/2", "Choosing the default step", "REINFORCE: validating", "REINFORCE: starting"]
    assert sorted(stages, key=log.index) == stages


def test_a_log_file_gets_lines_between_checkpoints(monkeypatch, capsys):
    monkeypatch.setattr("textenv.scripts.display._SECONDS_BETWEEN_LINES", 0.02)
    with (display := TrainingDisplay()).shown():
        display.report(Progress("mle", 3, 900, {"nll": 2.5}, False, lambda count: []))
        time.sleep(0.5)
    assert capsys.readouterr().err.count("Likelihood 3/900  nll 2.500") > 1
