"""The search and the sampler, against a language that is small enough to enumerate."""

from collections import Counter
from itertools import product

import gymnasium as gym
import pytest
import torch

from textenv.agents import GuiderMPC
from textenv.agents.agent import Agent
from textenv.agents.control import selection
from textenv.episodes import Episodes
from textenv.errors import RewardError
from textenv.policies import LstmPolicy
from textenv.rewards import DenseReward, Keywords, as_reward
from textenv.runs.loading import load_policy
from textenv.tasks.styles import Styles
from textenv.tokenization.vocabulary import WordVocabulary

ID = "textenv/Generate-v0"
WORDS = WordVocabulary(["a", "b", "c"])
TEXTS = [" ".join(words) for count in range(4) for words in product("abc", repeat=count)]


class Bigrams(DenseReward):
    """A random number for each pair of tokens."""

    table = torch.randn(6, 6, generator=torch.Generator().manual_seed(1))

    def start(self, episodes):
        return (torch.ones(len(episodes), 1, dtype=torch.long),)

    def advance(self, chunk, state):
        ids = torch.cat([state[0], chunk.ids], dim=1)
        return self.table[ids[:, :-1], ids[:, 1:]], (ids[:, -1:],)


def palindrome(texts):
    return [2.0 * (text == text[::-1]) for text in texts]


REWARDS = {
    "dense": Bigrams(),
    "terminal": Bigrams() + palindrome,
    "constrained": Bigrams() + Keywords(["c"], required=True),
}
SETTINGS = [
    ("dense", {}),
    ("dense", {"horizon": 2}),
    ("terminal", {}),
    ("terminal", {"stride": 1}),
    ("terminal", {"rollouts": False}),
    ("constrained", {}),
    ("constrained", {"stride": 2}),
]


@pytest.fixture
def policy():
    policy = LstmPolicy(WORDS, 8).eval()
    policy.bias.data[3:] = torch.tensor([1.0, 0.5, -0.5])
    return policy


@torch.no_grad()
def enumerated(policy, name):
    """Each text's log-probability and return. One that breaks the constraint has a return of −∞."""
    rows = [WORDS.encode(text) for text in TEXTS]
    ids = torch.tensor([[*row, 1, 0, 0][:3] for row in rows])
    episodes = Episodes.from_prompts(WORDS, [""] * len(rows), 3).extended(ids)
    broken = torch.tensor([name == "constrained" and "c" not in text for text in TEXTS])
    returns = REWARDS[name].score(episodes).total.masked_fill(broken, -torch.inf)
    return policy.log_probs(episodes, policy.prior(len(rows))).sum(1), returns


def controller(policy, reward, **settings):
    return GuiderMPC(policy, gym.make(ID, tokenizer=WORDS, reward=reward, max_length=3), **settings)


@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_the_sampler_approaches_the_exact_target_as_particles_grow(policy, name, settings):
    log_probs, returns = enumerated(policy, name)
    target, distances = (log_probs + returns / 1.5).softmax(0), []
    for particles in (1, 4, 48):
        sampler = controller(policy, REWARDS[name], particles=particles, candidates=2, softness=1.5, **settings)
        counts = Counter(sampler.generate(3000))
        distances.append((torch.tensor([counts[text] / 3000 for text in TEXTS]) - target).abs().sum() / 2)
    assert distances[0] > distances[1] > distances[2]
    assert distances[2] < 0.06  # An exact sampler's 3,000 texts are about 0.04 away.


@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_the_search_finds_the_exact_best(policy, name, settings):
    best = TEXTS[enumerated(policy, name)[1].argmax()]
    assert set(controller(policy, REWARDS[name], particles=16, candidates=32, **settings).generate(5)) == {best}


def test_at_temperature_0_it_gives_the_likeliest_of_the_texts_that_earn_most(policy):
    log_probs, _ = enumerated(policy, "dense")
    likeliest = max((p, text) for p, text in zip(log_probs, TEXTS, strict=True) if "b" in text and "c" in text)[1]
    search = controller(policy, Keywords(["b", "c"]), particles=16, candidates=8, length_penalty=0)
    assert search.generate(temperature=0) == [likeliest]


def test_the_search_is_the_same_at_any_scale_of_reward(run):
    steering = GuiderMPC(run).reward
    small, large = (GuiderMPC(run, reward=scale * steering).generate(20, seed=0) for scale in (2**-14, 2**14))
    assert small == large


def test_likelihood_is_traded_for_return(run):
    plain = Episodes.from_prompts(run.vocabulary, [""] * 100, run.max_length)
    bold, careful = (GuiderMPC(run, likelihood_weight=weight).write(plain, 1.0) for weight in (0, 2))
    reward, policy = GuiderMPC(run).reward, run.policy()
    assert reward.score(bold).total.mean() > reward.score(careful).total.mean()
    assert policy.held_out_nll(bold) > policy.held_out_nll(careful)


def test_the_text_is_the_best_finished_one_that_the_reward_saw(policy):
    seen = {}

    def noise(texts):
        return [seen.setdefault(text, torch.rand(()).item()) for text in texts]

    assert controller(policy, noise, particles=2, stride=1).generate() == [max(seen, key=seen.get)]


@pytest.mark.parametrize("softness", [0, 0.01])
def test_a_word_that_the_policy_would_never_try_is_proposed_because_it_pays(policy, softness):
    policy.bias.data[5] = -15
    assert all("c" in text for text in controller(policy, Keywords(["c"]), softness=softness).generate(50))


class DeadEnd(Bigrams):
    """Nothing may follow these tokens."""

    def __init__(self, *tokens):
        self.tokens = torch.tensor(tokens)

    def next_values(self, episodes, state):
        return torch.where(torch.isin(state[0], self.tokens), -torch.inf, self.table[state[0][:, 0]])


@pytest.mark.parametrize("settings", [{}, {"softness": 1, "particles": 32}, {"horizon": 3}])
def test_a_dead_end_costs_a_particle_and_is_an_error_only_for_all(policy, settings):
    assert not any("a " in text or text == "a" for text in controller(policy, DeadEnd(3), **settings).generate(50))
    with pytest.raises(RewardError, match="Every token is forbidden by 'deadend'"):
        controller(policy, DeadEnd(1), **settings).generate()


def test_an_envs_constraint_holds_under_another_reward(policy):
    env = gym.make(ID, tokenizer=WORDS, reward=Keywords(["c"], required=True), max_length=3)
    assert all("c" in text for text in GuiderMPC(policy, env, reward=palindrome).generate(50))


@pytest.mark.parametrize("kind", ["gpt2", "bart"])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_wide_search_over_reordered_caches_is_exhaustive(models, kind, stride):
    goal = Styles(["x", "y"]) if kind == "bart" else None
    policy = load_policy(models[kind], goal).eval()
    vocabulary, tokens = policy.vocabulary, [40, 50, 60]
    policy.special[:], policy.special[tokens] = True, False
    env = gym.make(ID, tokenizer=vocabulary, max_length=4)
    start = goal.pose(vocabulary, ["a b"], "x", 4) if goal else env.unwrapped.task.blank(1)
    texts = start[torch.zeros(81, dtype=torch.long)].extended(torch.tensor(list(product(tokens, repeat=4))))
    likeliest = texts.ids[policy.log_probs(texts, policy.prior(81)).sum(1).argmax()]
    agent = Agent(policy, 4, 0, "cpu")
    search = GuiderMPC(
        agent,
        reward=0 * as_reward(palindrome),
        particles=81,
        candidates=256,
        horizon=stride,
        stride=stride,
        rollouts=False,
    )
    assert search.write(start, 1.0).ids[0].equal(likeliest)


def test_particles_are_resampled_only_when_few_carry_the_weight():
    log_weights = torch.tensor([[1.0, 1.0, 1.0, 2.0], [30.0, 0.0, 10.0, 0.0]]).double().log()[..., None]
    columns, after = selection.resample(log_weights, None)
    assert columns.tolist() == [[0, 1, 2, 3], [0, 0, 0, 2]]
    assert after.exp().tolist() == [[1, 1, 1, 2], [1, 1, 1, 1]]


def test_a_greedy_continuation_may_begin_as_the_policy_would_and_then_take_what_pays(policy):
    policy.embedding.weight.data[:] = 0
    search = controller(policy, Keywords(["a c"]), particles=1, candidates=2, stride=3)
    assert "a c" in search.generate(temperature=0)[0]
