from types import SimpleNamespace

import gymnasium as gym
import pytest
import torch

from textenv.episodes import Episodes
from textenv.errors import InputError, RewardError
from textenv.plugins import DenseReward, TerminalReward, as_reward, expression, parse_reward
from textenv.rewards import Discriminator, GuiderMatching, Length, Repetition
from textenv.tokenization.vocabulary import WordVocabulary

EPISODES = Episodes.from_texts(WordVocabulary(["a", "b"]), ["a b"])


class Ramp(DenseReward):
    discount = 0.5

    def advance(self, chunk, state):
        return 0.2 * (chunk.positions + 1), state


class Half(TerminalReward):
    def evaluate(self, episodes):
        return [0.5] * len(episodes)


@pytest.mark.parametrize(
    ("reward", "paid", "credited", "discounts"),
    [
        (Ramp() + Half(), (0.2, 0.4, 1.1), (0.2, 0.4, 1.1), {"ramp": 0.5, "half": 1}),
        (Ramp() * Half(), (0, 0, 0.6), (0.1, 0.2, 0.3), {"ramp*half": 0.5}),
        (Half() * Half(), (0, 0, 0.25), (0, 0, 0.25), {"half*half": 1}),
        (Ramp() * Ramp(), (0.04, 0.16, 0.36), (0.04, 0.16, 0.36), {"ramp*ramp": 0.5}),
        (2 * Ramp() - Ramp() * 0.5, (0.3, 0.6, 0.9), (0.3, 0.6, 0.9), {"ramp": 0.5, "ramp_2": 0.5}),
        ((Ramp() + Half()) * Half(), (0, 0, 0.85), (0.1, 0.2, 0.55), {"ramp*half": 0.5, "half*half": 1}),
        (sum([Half(), lambda completions: [1]]), (0, 0, 1.5), (0, 0, 1.5), {"half": 1, "function": 1}),
    ],
)
def test_what_a_composition_pays_and_credits(reward, paid, credited, discounts):
    scores = reward.score(EPISODES)
    assert scores.step_rewards[0].tolist() == pytest.approx(paid)
    assert scores.token_rewards[0].tolist() == pytest.approx(credited)
    assert scores.discounts == discounts


def test_a_product_that_would_pay_for_bad_text_is_refused_with_the_fix(run):
    with pytest.raises(InputError, match="centred=False"):
        GuiderMatching(run) * Discriminator(run, probability=True)
    with pytest.raises(InputError, match="probability=True"):
        GuiderMatching(run, centred=False) * (Half() + 2 * Discriminator(run))
    with pytest.raises(InputError, match="add it"):
        Half() * Repetition()


def test_a_plain_function_gets_trls_keywords():
    seen = {}

    def spy(completions, **kwargs):
        seen.update(kwargs, completions=completions)
        return [None]

    env = gym.make("textenv/Generate-v0", data=["a b c"], reward=spy)
    env.reset(options={"prompt": "a"})
    env.step(4)
    assert env.step(1)[4]["reward_terms"] == {"spy": 0.0}
    assert {"trainer_state", "log_metric", "log_extra"} <= seen.keys()
    assert seen == seen | {"completions": ["b"], "prompts": ["a"], "texts": ["a b"], "completion_ids": [[4, 1]]}


@pytest.mark.parametrize("result", [[float("nan")], [float("inf")], [1, 2], 1.0, ["a"], torch.ones(1, 1), None])
def test_a_plugin_that_returns_nonsense_is_named(result):
    def broken(completions):
        return result

    with pytest.raises(RewardError, match="'broken'"):
        (Half() + broken).score(EPISODES)


@pytest.mark.parametrize("thing", [Half, 3, lambda sentences: [0]])
def test_what_is_not_a_reward_is_refused(thing):
    with pytest.raises(InputError):
        as_reward(thing)


class TestExpressions:
    def test_they_equal_the_python_that_they_look_like(self, run, corpus):
        text = "guider(centred=False) * discriminator(probability=True) - 2*0.25*(length(5) + -repetition(n=1))"
        python = GuiderMatching(run, centred=False) * Discriminator(run, probability=True)
        python -= 0.5 * (Length(5) - Repetition(1))
        real = Episodes.from_texts(run.vocabulary, corpus.test)
        assert parse_reward(text, run=run).score(real).total.tolist() == python.score(real).total.tolist()

    def test_a_file_can_give_a_function_or_a_class(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "my rewards").mkdir()
        for name in ("my-own.py", "my rewards/b.py"):
            (tmp_path / name).write_text(
                "from textenv.rewards import Length\n"
                "def brevity(completions, scale=1, **kwargs): return [-scale * len(c) for c in completions]\n"
            )
        reward = parse_reward(
            f"0.1*my-own.py:brevity - {tmp_path}/my-own.py:brevity(scale=2) + 'my rewards/b.py':Length(2)"
        )
        terms = {name: total.item() for name, total in reward.score(EPISODES).terms.items()}
        assert terms == pytest.approx({"brevity": -0.3, "brevity_2": 6, "length": 1})

    def test_a_file_that_does_not_import_is_blamed_and_not_the_expression(self, tmp_path):
        (tmp_path / "broken.py").write_text("def f(:")
        with pytest.raises(InputError, match=r"broken\.py failed with SyntaxError"):
            parse_reward(f"{tmp_path}/broken.py:f")

    def test_another_package_can_add_a_name(self, monkeypatch):
        monkeypatch.setattr(expression, "entry_points", lambda group: [SimpleNamespace(name="half", load=lambda: Half)])
        assert parse_reward("4 * half").score(EPISODES).total.item() == 2

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("blue", "one of bleu, "),
            ("guider", "tokenizer=RUN"),
            ("validity(3)", "Cannot make"),
            ("validity + 1", "not a reward"),
            ("3", "names no plug-in"),
            ("missing.py:f", "no file missing.py"),
            ("1e999 * validity", "finite"),
            ("validity+" * 99, "at most 500"),
            ("*".join(["(validity+validity)"] * 20), "at most 64"),
            *((text, "Cannot read") for text in ["", "validity +", "validity ** 2", "os.getcwd()", "length(len('a'))"]),
        ],
    )
    def test_a_bad_one_is_refused_with_the_cause(self, text, message):
        with pytest.raises(InputError, match=message):
            parse_reward(text)
