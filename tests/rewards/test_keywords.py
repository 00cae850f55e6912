import re

import gymnasium as gym
import pytest
import torch
from torch.testing import assert_close

from textenv.agents import Reinforce
from textenv.data import load_corpus
from textenv.data.prompts import load_rows
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.plugins import Chunk
from textenv.plugins.stepping import DenseStates
from textenv.policies import LstmPolicy
from textenv.rewards import Keywords
from textenv.tokenization.subwords import SubwordVocabulary
from textenv.tokenization.vocabulary import WordVocabulary

ID = "textenv/Generate-v0"
KEYWORDS = ["cat", ["dog", "dogs"], "ice cream", "ice"]
TEXTS = [
    "",
    "Cat and cat.",
    "a category of bobcat",
    "dogs (cat) ice cream",
    "the dogsled has ice creamer",
    "ice ice cream, Dog",
    "ice cre",
]
VOCABULARIES = {
    "words": lambda: WordVocabulary.build([*TEXTS, "dog"]),
    "characters": lambda: WordVocabulary.build(TEXTS, characters=True),
    "subwords": lambda: SubwordVocabulary.build(["a cat ate the creamy dog"] * 9, 270),
}


@pytest.fixture(params=VOCABULARIES)
def vocabulary(request):
    return VOCABULARIES[request.param]()


def coverage(text):
    patterns = "[Cc]at", "[Dd]ogs?", "[Ii]ce cream", "[Ii]ce"
    return sum(bool(re.search(rf"\b{pattern}\b", text)) for pattern in patterns) / 4


def test_the_return_is_the_share_of_whole_keywords(vocabulary):
    returns = Keywords(KEYWORDS).score(Episodes.from_texts(vocabulary, TEXTS)).total
    assert returns.tolist() == pytest.approx(list(map(coverage, TEXTS)), abs=1e-6)


def test_next_values_are_what_each_token_would_earn(vocabulary):
    reward, tokens = Keywords(KEYWORDS), torch.arange(len(vocabulary))[:, None]
    for text in TEXTS[2:]:
        ids = vocabulary.encode(text)
        states = DenseStates.read([reward], Episodes.from_prompts(vocabulary, [""], len(ids)))
        for token in ids:
            every = states[0 * tokens[:, 0]]
            assert_close(
                states.next_values()[reward][0], every.after(Chunk.following(every.episodes, tokens))[0][reward][:, 0]
            )
            states = states.extended(torch.tensor([[token]]))


def test_a_random_policy_writes_each_examples_required_words(vocabulary):
    rows = [{"prompt": "cat", "keywords": words} for words in (["cat"], [["dog", "dogs"], "ice cream"], "ice, cat")]
    envs = gym.make_vec(ID, 30, tokenizer=vocabulary, prompts=rows, max_new_tokens=16, reward="keywords(required=True)")
    for env in (envs, gym.wrappers.vector.RecordEpisodeStatistics(envs)):
        agent = Reinforce(env, LstmPolicy(vocabulary, 8))
        rollout = agent.collector.collect(agent.policy, 30, seed=0)
        assert_close(rollout.term_rewards["keywords"].sum(1), torch.ones(30))
    assert all(re.search(r"\b[Ii]ce cream\b", text) for text in agent.generate(20, prompt=rows[1]))


def test_a_word_in_the_prompt_is_not_paid_for():
    env = gym.make(ID, tokenizer=VOCABULARIES["words"](), prompts=["cat"], reward=Keywords(["cat"]))
    env.reset()
    assert env.step(1)[1] == 0


def test_missing_and_impossible_keywords_are_named():
    vocabulary = VOCABULARIES["words"]()
    with pytest.raises(InputError, match="'keywords' column"):
        gym.make(ID, reward="keywords")
    with pytest.raises(InputError, match="list of words"):
        Keywords([["cat", ""]])
    with pytest.warns(UserWarning, match="cannot write the keyword 'zebra'"):
        assert Keywords(["zebra", "cat"]).score(Episodes.from_texts(vocabulary, ["cat"])).total == 0.5
    env = gym.make(ID, tokenizer=vocabulary, reward=Keywords(["cat", "dog"], required=True), max_length=1)
    env.reset()
    with pytest.raises(InputError, match="Every token is forbidden by 'keywords'"):
        env.step(1)


def test_the_named_sets(public_data):
    train, validation, test = (load_rows("commongen", "prompt", split) for split in ("train", "validation", "test"))
    assert (len(test), sum(len(row["references"]) for row in test)) == (993, 4018)
    assert "stood" in test[0]["keywords"][2]
    trained, held_out = (
        {frozenset(forms[0] for forms in row["keywords"]) for row in rows} for rows in (train, validation)
    )
    assert trained.isdisjoint(held_out)
    assert load_corpus("commongen").train == [text for row in train for text in row["references"]]
    assert load_rows("sentiment-prompts", "prompt", "test")[0] == {"prompt": "God never intended to"}
