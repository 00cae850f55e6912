import pytest

from textenv.agents import MpcSettings, Reinforce
from textenv.agents.agent import Agent
from textenv.errors import InputError
from textenv.scripts.main import main


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text, "utf-8")
        return str(tmp_path / name)

    return write


def test_empty_outputs_score_zero(write, capsys):
    outputs, references = write("a.txt", "a b c d\n" + "\n" * 9), write("b.csv", "id,Sentence\n1,a b c d")
    with pytest.warns(UserWarning, match="9 of the 10 lines"):
        assert main(["score", "bleu", outputs, "--references", references]) == 0
    out, err = capsys.readouterr()
    assert float(out) == 0.1
    assert "read text from 'Sentence'" in err


def test_the_parts_of_sari_are_named(write, capsys):
    flags = ["--sources", write("source", "a b"), "--references", write("reference", "a c"), "--parts"]
    assert main(["score", "sari", write("output", "a d b c"), *flags]) == 0
    scores = {name: float(score) for name, score in map(str.split, capsys.readouterr().out.splitlines())}
    assert scores == pytest.approx({"sari": 175 / 9, "add": 50 / 3, "keep": 50 / 3, "delete": 25})


@pytest.mark.parametrize("text", ["今天的天气很好。", "Сегодня очень хорошая погода."])
def test_the_formula_grades_no_other_script(write, capsys, text):
    assert main(["score", "difficulty", write("a.txt", text)]) == 1
    assert "for English" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="from line 3"):
        assert main(["score", "difficulty", write("a.txt", f"A cat.\nA café.\n{text}")]) == 0
    assert capsys.readouterr().out.split() == ["0.000", "0.000", "nan"]


def test_too_many_texts_or_candidates_are_refused(run, capsys):
    with pytest.raises(InputError, match="at most 1,024"):
        MpcSettings(candidates=1_000_000)
    with pytest.raises(InputError, match="at most 1,000,000"):
        Reinforce.load(run).generate(10**9)
    assert main(["sample", str(run.path), "-n", str(10**9)]) == 1
    assert "at most 10,000,000" in capsys.readouterr().err


def test_sample_prints_each_batch_before_it_generates_the_next(run, capsys, monkeypatch):
    printed, generate = [], Agent.generate

    def recording(*arguments, **keywords):
        printed.append(capsys.readouterr().out.count("\n"))
        return generate(*arguments, **keywords)

    monkeypatch.setattr(Agent, "generate", recording)
    assert main(["sample", str(run.path), "-n", "2001"]) == 0
    assert [*printed, capsys.readouterr().out.count("\n")] == [0, 1000, 1000, 1]
