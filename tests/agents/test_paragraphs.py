import json
from pathlib import Path

import pytest
import torch

from textenv.agents import MleSettings, Reinforce, SimplifySettings, train_simplify
from textenv.agents.agent import Agent
from textenv.data import Corpus, Example
from textenv.errors import InputError
from textenv.rewards import Length, WordLevel
from textenv.runs import Run
from textenv.scripts.main import main
from textenv.tasks import pair_selection
from textenv.tasks.estimators import Readability, Regressor
from textenv.tasks.levels import Levels, calibrated

pytestmark = pytest.mark.filterwarnings("ignore:.*ran to max_length")
EASY = "a cook naps."


@pytest.fixture(scope="module")
def hard(pairs):
    return list(dict.fromkeys(pair.source for pair in pairs.test if "while" in pair.source))[:6]


@pytest.fixture(scope="module")
def worded(simplifier, pairs, tmp_path_factory):
    """The simplifier with a word list in which only "kitchen" is hard."""
    agent, folder = Reinforce.load(simplifier), tmp_path_factory.mktemp("worded")
    words = {word.strip(".,"): 1.0 for pair in pairs.train for word in f"{pair.source} {pair.text} {EASY}".split()}
    agent.policy.goal.config["words"] = words | {"kitchen": 2.0}
    agent.save(folder)
    return folder


def test_only_the_hard_sentences_of_a_paragraph_are_rewritten(simplifier, hard):
    agent = Reinforce.load(simplifier)
    first, second = agent.generate(source=hard[:2], target=1)
    paragraph = f"{hard[0]}  {EASY}\n\n{hard[1]} 12."
    low, high = agent.rewrite([paragraph] * 2, [1, agent.policy.goal.high])
    assert (low.text, high.text) == (f"{first}  {EASY}\n\n{second} 12.", paragraph)
    assert low.level < high.level
    with pytest.raises(InputError, match="A source is a sentence or a paragraph"):
        agent.rewrite([" "], 1)


def test_the_most_faithful_candidate_is_kept_or_else_the_sentence(simplifier, hard, monkeypatch):
    class Judge:
        def __init__(self, device):
            self.scores = iter([[[0.9, 0.1], [0.9, 0.9], [0.1, 1]], [[0.9, 0.5], [0.9, 0.2], [0.1, 1]]])

        def both_ways(self, sources, rewrites):
            return next(self.scores)

    monkeypatch.setattr("textenv.tasks.paragraphs.EntailmentModel", Judge)
    monkeypatch.setattr(Agent, "generate", lambda agent, source, target, **rest: [f"{target:.1f}"] * len(source))
    agent = Reinforce.load(simplifier)
    agent.task.goal.rerank = True
    milder, asked, kept = (result.text for result in agent.rewrite(hard[:3], 1))
    assert (float(milder) > float(asked), asked, kept) == (True, "1.1", hard[2])


def test_guidance_is_added_to_the_logits(worded, hard):
    agent = Reinforce.load(worded)
    agent.guidance = 30 * WordLevel(agent.policy.goal.words)
    episodes = agent.write(agent.task.pose(hard[:1], 1), 0)
    assert "kitchen" not in episodes.texts[0]
    prefix, expected = agent.task.pose(hard[:1], 1), episodes.completion_ids[0][:12]
    for token in expected:
        logits = agent.policy.all_logits(agent.policy.prefill(prefix, agent.policy.prior(1))[0])
        words, facts = (p.next_values(prefix, ()) for p in (*agent.guidance.plugins, *agent.constraints))
        assert (logits + 30 * words + facts).argmax() == token
        prefix = prefix.extended(torch.tensor([[token]]))
    agent.guidance = Length(3)
    with pytest.raises(InputError, match="which length is not"):
        agent.generate(source=hard[0])


def test_a_new_run_never_writes_a_new_number(simplifier, hard):
    agent = Reinforce.load(simplifier)
    assert not any(map(str.isdecimal, "".join(agent.generate(8, source=hard[0], temperature=50, seed=0))))
    agent.constraints = []
    assert any(map(str.isdecimal, "".join(agent.generate(8, source=hard[0], temperature=50, seed=0))))


def test_sample_takes_each_rows_target_and_names_the_lines_left_above(worded, hard, tmp_path, capsys, monkeypatch):
    rows = [(hard[0], ""), (f"{EASY} {EASY}", "A2"), (" ".join(hard), "a1")]
    (file := tmp_path / "in.jsonl").write_text("\n".join(json.dumps({"a": text, "b": level}) for text, level in rows))
    command = ["sample", str(worded), "--input", f"{file}#text=a,target=b", "--target", "3"]
    main(command)
    results = Reinforce.load(worded).rewrite([text for text, _ in rows], [3, 2, 1])
    assert capsys.readouterr().out.splitlines() == [result.text for result in results]
    assert results[1].text == rows[1][0]
    assert len(results[2].text) < len(rows[2][0])
    monkeypatch.setattr(Agent, "generate", lambda agent, source, **keywords: source)
    main(command)
    assert "above their target, with their levels: 3 (" in capsys.readouterr().err
    file.write_text('{"a": "a cook", "b": "A1"}\n{"a": "a cook", "b": "easy"}')
    assert main(command) == 1
    assert "line 2: The target: 'easy' is not a level" in capsys.readouterr().err


def test_evaluate_shows_paragraphs_side_by_side(worded, hard, tmp_path, capsys):
    rows = [f"{hard[n]} {hard[n + 1]}\t{EASY}\t{1 + n % 2}" for n in range(4)]
    (table := tmp_path / "a.tsv").write_text("\n".join(["source\tsimple\tlevel", *rows]))
    (other := tmp_path / "other.txt").write_text("a cook naps 3 times.\n" * 4)
    flags = ["--language-model", "none", "--encoder", "none", "--outputs", other, "--html", tmp_path / "a.html"]
    main(list(map(str, ["evaluate", worded, "--data", table, "--json", *flags])))
    low, high = json.loads(capsys.readouterr().out).values()
    assert low["Copy"]["hard_words"] > high["Copy"]["hard_words"] == 0
    assert (low["other.txt"]["new_numbers"], low[str(worded)]["new_numbers"]) == (1, 0)
    assert (tmp_path / "a.html").read_text("utf-8").count("<mark>kitchen</mark>") >= 4


def test_a_calibrated_target_is_the_level_of_peoples_rewrites():
    formula, texts = Readability(1, 12), ["The happy children are singing.", "Several families celebrated outside."]
    goal = Levels(formula, calibration=calibrated(formula, [Example(texts[0], "", 2), Example(texts[1], "", 3)]))
    assert goal.paragraph_level(2) == pytest.approx(formula.levels(texts)[0].item())
    assert goal.paragraph_target(goal.paragraph_level(2.5)) == pytest.approx(2.5)
    with pytest.raises(InputError, match="order of their targets"):
        calibrated(formula, [Example(texts[0], "", 3), Example(texts[1], "", 2)])


def test_several_sentences_have_the_mean_of_their_levels(models):
    estimator = Regressor.from_pretrained(models["bert"], 1, 6, by_sentence=True)
    torch.nn.init.normal_(estimator.head.weight, std=0.1)
    first, second, both = estimator.levels(["A cook naps.", "Poets read.", "A cook naps. Poets read."]).tolist()
    assert both == pytest.approx((3 * first + 2 * second) / 5, abs=1e-4) != first


def test_the_pairs_that_copy_are_left_out(monkeypatch):
    pairs = [Example(text, "the old cook naps here") for text in ("the old cook naps", "the old man sleeps", "he naps")]
    assert list(map(pair_selection.copied_share, pairs)) == [1, 1 / 3, 0]
    assert pair_selection.reworded(pairs, 0) == pairs
    monkeypatch.setattr(pair_selection, "FEWEST_PAIRS", 1)
    assert pair_selection.reworded(pairs, 0.4) == pairs[1:]


def test_rl_asks_for_lower_levels_than_the_data_has(pairs, tmp_path):
    (tmp_path / "words.csv").write_text("word,level\ncook,1")
    (tmp_path / "seen.py").write_text(
        "import json, pathlib\n"
        "def seen(sources, targets):\n"
        "    pathlib.Path(__file__).with_name('seen').write_text(json.dumps([sources, targets]))\n"
        "    return [0.0] * len(sources)"
    )
    data = Corpus(*([pair._replace(level=None) for pair in split[:60]] for split in (pairs.train, pairs.validation)))
    reward, words = f"word_level + {tmp_path}/seen.py:seen", str(tmp_path / "words.csv")
    settings = SimplifySettings(model="lstm", width=8, mle=MleSettings(steps=2), rl_steps=1, reward=reward, words=words)
    goal = train_simplify(tmp_path / "run", data, settings).goal()
    sources, targets = json.loads((tmp_path / "seen").read_text())
    drops = (goal.source_levels(sources) - torch.tensor(targets)) / (goal.high - goal.low)
    assert -1e-4 < drops.min() < 0.05 < 0.25 < drops.max() < 0.3001
    assert goal.hard_words("cooks nap", 1) == ["nap"]


def test_a_run_of_format_2_keeps_its_method():
    run = Run(Path(__file__).parents[1] / "fixtures/format-2/simplify")
    agent, settings = Reinforce.load(run), SimplifySettings.of(run)
    assert (settings.facts, settings.max_drop, agent.constraints) == (False, 0, [])
    assert [each.text for each in agent.rewrite("a. a.", 9)] == agent.generate(source="a. a.", target=9)
