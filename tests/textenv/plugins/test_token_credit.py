import re

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from textenv.agents import GuiderMPC, Reinforce
from textenv.episodes import Episodes
from textenv.errors import InputError, RewardError
from textenv.rewards import Discriminator, Length, Repetition, as_reward, densify, parse_reward, per_token
from textenv.tokenization.subwords import SubwordVocabulary
from textenv.tokenization.vocabulary import WordVocabulary

ID = "textenv/Generate-v0"
LETTERS = WordVocabulary(["a", "b"])
A, B, END = 3, 4, 1


def play(reward, actions, prompts=None):
    """What each step paid, and the last `info`."""
    env = gym.make(ID, tokenizer=LETTERS, prompts=prompts, max_length=6, reward=reward)
    env.reset(seed=0)
    steps = [env.step(action) for action in actions]
    return [step[1] for step in steps], steps[-1][4]


def credits(reward, *texts, vocabulary=LETTERS):
    return reward.score(Episodes.from_texts(vocabulary, texts)).token_rewards.tolist()


def each_a(completion_ids):
    return [[float(token == A) for token in ids] for ids in completion_ids]


def count_a(completions):
    return [text.count("a") for text in completions]


class TestPerToken:
    def test_it_is_paid_at_the_end_and_credited_after_the_prompt_with_the_examples_columns(self):
        async def worth(completion_ids, price, **kwargs):
            return [torch.tensor(row) * each for row, each in zip(each_a(completion_ids), price, strict=True)]

        paid, info = play(per_token(worth), [A, B, A, END], [{"prompt": "a", "price": 2}])
        assert paid == [0, 0, 0, 4]
        assert info["token_rewards"].tolist() == [0, 2, 0, 2, 0, 0]
        assert info["reward_terms"] == {"worth": 4}

    def test_a_span_is_shared_by_the_tokens_that_it_overlaps(self):
        spans = [[(0, 3, 1.0), (4, 5, -2), (2, 2, 10), (5, 5, 7)], [], [(0, 0, 3)]]
        assert credits(per_token(lambda completions: spans), "a b a", "b", "") == [
            [0.5, 10.5, -2, 7],
            [0, 0, 0, 0],
            [3, 0, 0, 0],
        ]

    @pytest.mark.parametrize("word", ["naïve", "日本", "cook", "é"])
    def test_spans_find_the_tokens_that_the_tokenizers_own_offsets_give(self, word):
        vocabulary, text = SubwordVocabulary.build(["the cook was here"] * 9, 270), "the naïve 日本 cook é was"
        start, end = re.search(word, text).span()
        offsets = vocabulary._tokenizer.encode(text).offsets
        overlapping = np.array([first < end and last > start for first, last in offsets] + [False])
        reward = per_token(lambda completions: [[(start, end, 1)]])
        assert credits(reward, text, vocabulary=vocabulary)[0] == pytest.approx(overlapping / overlapping.sum())

    def test_none_is_missing_and_products_are_spread(self):
        reward = per_token(lambda completions: [None, [1, 2, 3]]) * (lambda texts: [1, 2])
        scores = reward.score(Episodes.from_texts(LETTERS, ["a", "a b"]))
        assert scores.scored.tolist() == [False, True]
        assert scores.token_rewards.tolist() == [[0, 0, 0], [2, 4, 6]]
        assert scores.step_rewards.tolist() == [[0, 0, 0], [0, 0, 12]]

    @pytest.mark.parametrize(
        ("result", "message"),
        [
            ([[1, 2]], "3 tokens, counting any end token"),
            ([1.0], "for each of `completion_ids`"),
            (None, "not a list for each"),
            ([[], []], "not a list for each"),
            ([[(0, 4, 1)]], "not within the completion's 3 characters"),
            ([[1, float("nan"), 1]], "NaN"),
        ],
    )
    def test_nonsense_is_refused_with_the_cause(self, result, message):
        with pytest.raises(RewardError, match=message):
            credits(per_token(lambda completions: result), "a b")

    def test_agents_learn_from_it_and_steer_by_it(self):
        envs = gym.make_vec(ID, 32, tokenizer=LETTERS, max_length=6, reward=per_token(each_a, discount=0))
        agent = Reinforce(envs, learning_rate=0.01)
        plain, steered = agent.generate(50), GuiderMPC(agent, softness=0).generate(50)
        assert sum(count_a(steered)) > 1.5 * sum(count_a(plain))
        assert agent.learn(2000).generate(temperature=0) == ["a a a a a a"]


class TestDensify:
    def test_each_step_pays_the_change_in_the_score(self):
        paid, info = play(densify(lambda texts: [len(text) ** 2 for text in texts]), [A, B, END], ["b"])
        assert paid == [9, 25 - 9, 0]
        assert info["token_rewards"].tolist() == [0, 9, 16, 0, 0, 0]

    def test_the_terms_are_as_they_were_and_stepping_equals_scoring(self, run):
        reward = Discriminator(run) + 2 * Length(4) * count_a
        keywords = {"tokenizer": run, "prompts": ["", "two", "a sad"], "max_length": 9}
        envs = gym.make_vec(ID, 24, reward=densify(reward), **keywords)
        agent = Reinforce(gym.wrappers.vector.TransformReward(envs, lambda paid: paid), run)
        rollout = agent.collector.collect(agent.policy, 24, seed=0)
        dense, terminal = densify(reward).score(rollout.episodes), reward.score(rollout.episodes)
        assert_close(dense.terms, terminal.terms, atol=1e-4, rtol=0)
        assert_close(rollout.term_rewards["wrapped"], dense.token_rewards, atol=1e-4, rtol=0)

    def test_a_prefix_with_no_score_pays_nothing_and_a_text_with_none_returns_0(self):
        reward = densify(lambda texts: [None if text.endswith("b") else len(text) for text in texts])
        assert credits(reward, "a b a", "a b") == [[1, 0, 4, 0], [1, 0, -1, 0]]
        assert play(reward, [A, B, END])[0] == [1, 0, -1]

    def test_a_discriminator_in_it_learns_once_an_update_and_refuses_another_vocabulary(self, run, corpus):
        discriminator = Discriminator(run, data=corpus)
        before = int(discriminator.network.updates)
        Reinforce(gym.make_vec(ID, 4, tokenizer=run, reward=densify(discriminator) + discriminator), run).update()
        assert discriminator.network.updates == before + 1
        with pytest.raises(InputError, match="another vocabulary"):
            gym.make(ID, tokenizer=LETTERS, reward=densify(discriminator))


def test_both_are_expressions(tmp_path):
    (tmp_path / "my.py").write_text("def first(completions, value=1): return [[(0, 1, value)] for _ in completions]")
    reward = parse_reward(f"2 * per_token({tmp_path}/my.py:first(value=3), discount=0) + densify(4 * length(2))")
    assert credits(reward, "a b") == [[6 + 2, 2, 0]]
    assert {name: term.discount for name, term in reward.terms.items()} == {"first": 0, "length": 1}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: densify(Repetition()), "outside densify"),
        (lambda: densify(per_token(each_a)), "outside densify"),
        (lambda: densify(count_a) * as_reward(count_a), "Multiply first"),
        (lambda: per_token(each_a, discount=2), "from 0 to 1"),
        (lambda: parse_reward("per_token(length(3))"), "use densify"),
        (lambda: parse_reward("densify(3)"), "not a reward"),
        (lambda: parse_reward("densify"), "takes a reward"),
        (lambda: parse_reward("densify(validity, gamma=0)"), "takes a reward"),
    ],
)
def test_a_misuse_is_refused_with_the_fix(make, message):
    with pytest.raises(InputError, match=message):
        make()
