"""Examples with columns, limits on new tokens, and stop strings, through every way of running an episode."""

import asyncio
import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3 import PPO

from textenv.agents import GuiderMPC, Reinforce
from textenv.agents.sb3 import TextPolicy, TextVecEnv
from textenv.errors import InputError, RewardError
from textenv.policies import LstmPolicy
from textenv.tokenization.vocabulary import WordVocabulary

ID = "textenv/Generate-v0"
WORDS = WordVocabulary(["a", "b", "c"])
ROWS = [{"prompt": "a", "answer": "b"}, {"prompt": "a", "answer": "c"}, {"prompt": "b b", "answer": "a"}]
CHATS = [{"prompt": [{"role": "user", "content": f"say {word}"}], "answer": word} for word in ("a", "the cook")]


def correct(completions, answer, **_):
    return [float(text == each) for text, each in zip(completions, answer, strict=True)]


def make(count=None, mode=None, **keywords):
    keywords = {"tokenizer": WORDS, "prompts": ROWS, "max_new_tokens": 1, "reward": correct} | keywords
    return gym.make(ID, **keywords) if count is None else gym.make_vec(ID, count, mode, **keywords)


def test_two_examples_with_one_prompt_keep_their_own_answers():
    env, seen = make(), set()
    for seed in range(12):
        env.reset(seed=seed)
        _, reward, ended, _, info = env.step(WORDS.encode("b")[0])
        seen.add((info["example"], reward, ended, info["capped"]))
    assert seen == {(0, 1.0, True, True), (1, 0.0, True, True), (2, 0.0, True, True)}
    env.reset(options={"example": {"prompt": "c", "answer": "b"}})
    _, reward, _, _, info = env.step(WORDS.encode("b")[0])
    assert (reward, info["example"]) == (1.0, -1)
    check_env(env.unwrapped, skip_render_check=True)


def test_the_vector_env_equals_single_ones():
    native, singles = (make(3, mode, max_new_tokens=3, stop="b c") for mode in (None, "sync"))
    options, rng = {"example": {"prompt": "c", "answer": "a a a"}}, np.random.default_rng(0)
    assert data_equivalence(native.reset(seed=1, options=options), singles.reset(seed=1, options=options))
    for actions in rng.choice([1, 3, 3, 4, 5], (60, 3)):
        ours, theirs = native.step(actions), singles.step(actions)
        assert data_equivalence(ours[:4], theirs[:4])
        assert all(ours[4][key].tolist() == theirs[4][key].tolist() for key in {"example", "capped"} & ours[4].keys())


@pytest.mark.parametrize("wrap", [lambda envs: envs, gym.vector.VectorWrapper])
@pytest.mark.parametrize("mode", [None, "sync"])
def test_reinforce_scores_each_episode_by_its_example_and_groups_by_it(wrap, mode):
    agent = Reinforce(wrap(make(6, mode)), samples_per_prompt=2)
    rollout = agent.collector.collect(agent.policy, 48, seed=0, group=2)
    episodes = rollout.episodes
    assert rollout.term_rewards["correct"].sum(1).tolist() == correct(episodes.completions, episodes.column("answer"))
    assert len(set(zip(episodes.groups().tolist(), episodes.column("answer"), strict=True))) == 3
    assert episodes.groups().max() == 2


def test_the_controller_and_sb3_see_the_columns():
    controller = GuiderMPC(LstmPolicy(WORDS, 4), make(), candidates=64, softness=0)
    assert controller.generate(prompt=ROWS) == ["a b", "a c", "b b a"]
    (env := TextVecEnv(make(16))).reset()
    _, rewards, _, infos = env.step(np.full(16, WORDS.encode("c")[0]))
    assert rewards.tolist() == [info["example"] == 1 for info in infos]


@pytest.mark.parametrize("form", ["frame", "jsonl", "csv", "renamed"])
def test_a_table_gives_the_same_examples_with_their_line_breaks(form, tmp_path, chat_model):
    rows = [{"prompt": "a\n\n  b: ", "answer": "1"}, {"prompt": "c", "answer": "2"}]
    frame = pd.DataFrame(rows)
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.rename(columns={"prompt": "Question"}).to_csv(tmp_path / "b.csv", index=False)
    given = {"frame": frame, "renamed": f"{tmp_path}/b.csv#prompt=question"}.get(form, tmp_path / f"a.{form}")
    starts = make(prompts=given, tokenizer=chat_model).unwrapped.task.prompts
    assert (starts.examples, starts.texts) == (rows, [row["prompt"] for row in rows])


def test_a_rewriting_env_has_columns_too(styles):
    rows = [{"source": "the tea", "target": "glad", "bonus": 7}]
    env = gym.make("textenv/Transfer-v0", data=styles, sources=rows, reward=lambda texts, bonus: bonus)
    assert env.reset()[0]["target"] == [2]
    assert env.step(1)[1] == 7
    env.reset(options={"example": rows[0] | {"bonus": 8}})
    assert env.step(1)[1] == 8


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_sampling_stops_where_stepping_does(device):
    envs = make(200, max_new_tokens=12, stop=["b c", "a a a"], device=device)
    policy = LstmPolicy(WORDS, 4)
    policy.bias.data[1] = -2
    episodes = Reinforce(envs, policy, device=device).update().episodes
    env, kinds = make(max_new_tokens=12, stop=["b c", "a a a"]), set()
    for example, ids, capped in zip(episodes.examples, episodes.completion_ids, episodes.capped.tolist(), strict=True):
        env.reset(options={"example": example})
        steps, text = [env.step(token) for token in ids], WORDS.decode(ids)
        assert [step[2] for step in steps] == [False] * (len(ids) - 1) + [True]
        stopped = ids[-1] != 1 and text.endswith(("b c", "a a a"))
        assert not any(stop in WORDS.decode(ids[:-1]) for stop in ("b c", "a a a"))
        assert steps[-1][4]["capped"] == capped == (len(ids) == 12 and ids[-1] != 1 and not stopped)
        kinds.add((stopped, capped))
    assert kinds == {(True, False), (False, True), (False, False)}


def test_a_long_prompt_has_a_short_reply_and_a_longer_one_is_refused_by_the_env_alone():
    env, long = make(prompts=["a " * 100], max_new_tokens=2, reward="length(1)"), "b " * 125
    assert len(Reinforce(env).generate(prompt=long * 2)[0].split()) <= 252
    with pytest.raises(InputError, match="max_length=128"):
        env.reset(options={"prompt": long + "b"})


def test_a_function_gets_what_trl_gives_it(chat_model):
    calls = []

    def spy(prompts, completions, answer, trainer_state, log_metric, log_extra, **_):
        calls.append((prompts, completions, answer, trainer_state))
        log_metric("steps", trainer_state.global_step)
        log_extra("right", answer)
        prompts[0][0]["content"] = "changed"
        return [len(each[0]["content"]) for each in completions]

    agent = Reinforce(make(2, tokenizer=chat_model, prompts=CHATS[:1], reward=spy, max_new_tokens=3), chat_model)
    update = [agent.update(5) for _ in range(2)][-1]
    prompts, completions, answer, state = calls[-1]
    assert (prompts[1], answer, state.max_steps, update.figures["spy/steps"]) == (CHATS[0]["prompt"], ["a"] * 2, 5, 1)
    assert completions == [[{"role": "assistant", "content": text}] for text in update.episodes.completions]
    assert update.episodes.texts[0] == "say a\n" + update.episodes.completions[0]


def test_a_list_of_functions_is_their_sum_and_async_ones_run_together():
    met = asyncio.Event()

    async def waits(completions):
        await asyncio.wait_for(met.wait(), 10)
        return [1]

    async def arrives(completions):
        met.set()
        return [2]

    env = make(reward=[waits, arrives, "length(1)"])
    env.reset()
    assert env.step(3)[4]["reward_terms"] == {"waits": 1, "arrives": 2, "length": 1}


def test_a_missing_column_is_named():
    env = make(reward=lambda completions, solution: [0])
    env.reset()
    with pytest.raises(RewardError, match=r"takes solution, which is no column.*answer"):
        env.step(3)
    with pytest.raises(InputError, match=r"no prompt.*question"):
        make(prompts=[{"question": "a"}])


def test_trls_own_reward_functions_work_unchanged(chat_model):
    rewards = pytest.importorskip("trl.rewards")
    functions = [
        rewards.think_format_reward,
        rewards.get_soft_overlong_punishment(30, 20),
        rewards.get_repetition_penalty_reward(),
    ]
    env = make(tokenizer=chat_model, prompts=CHATS, reward=functions, max_new_tokens=40)
    vocabulary, text = env.unwrapped.vocabulary, "<think>a a a a a</think> b"
    env.reset()
    ids = [*vocabulary.encode(text), 1]
    info = [env.step(token) for token in ids][-1][4]
    given = {"completions": [[{"role": "assistant", "content": text}]], "completion_ids": [ids]}
    expected = [function(**given)[0] for function in functions]
    assert all(expected)
    assert list(info["reward_terms"].values()) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["gpt2", "chat", "t5"])
def test_predict_and_sb3_read_a_prompt_as_generate_does(models, chat_model, kind):
    model, prompts = (chat_model, CHATS) if kind == "chat" else (models[kind], ["a cook", "two happy poets<eos>"])
    envs = make(4, tokenizer=model, prompts=prompts, max_new_tokens=4, reward="length(2)")
    agent, ppo = Reinforce(envs, model), PPO(TextPolicy, TextVecEnv(envs), n_steps=16, policy_kwargs={"start": model})
    observations, _ = envs.reset(seed=0)
    expected = torch.tensor(agent.write(envs.unwrapped.episodes(), 0).completion_ids)
    for column in expected.T.numpy():
        for actor in (agent, ppo):
            assert actor.predict(observations, deterministic=True)[0].tolist() == column.tolist()
        observations, *_ = envs.step(column)
