from itertools import product

import gymnasium as gym
import pytest
import torch
import transformers
from stable_baselines3 import A2C
from torch.testing import assert_close

from textenv.agents import Reinforce
from textenv.agents.sb3 import KlAnchor, TextPolicy, TextVecEnv, trained_policy
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.policies import LstmPolicy
from textenv.rewards import Chunk, Length, Teacher
from textenv.tokenization.vocabulary import WordVocabulary

ID = "textenv/Generate-v0"
LETTERS = WordVocabulary(["a", "b"])
CHATS = [[{"role": "user", "content": text}] for text in ("a", "two happy cooks", "the poet reads")]


def stepped(envs):
    return gym.wrappers.vector.TransformReward(envs, lambda paid: paid)


@pytest.fixture
def pair():
    """A student and a teacher of the 15 texts of up to three letters."""
    student, teacher = (LstmPolicy(LETTERS, 8, dropout=0) for _ in range(2))
    teacher.bias.data[3], teacher.output.weight.data = 1.5, 8 * teacher.output.weight.data
    return student, teacher


def every_text():
    texts = Episodes.from_texts(LETTERS, [" ".join(words) for n in range(4) for words in product("ab", repeat=n)])
    return Episodes(LETTERS, texts.ids[:, :3], texts.lengths.clamp(max=3), texts.prompt_lengths)


def exact_kl(student, teacher):
    log_p, log_q = (each.log_probs(every_text(), each.prior(15)).sum(1) for each in (student, teacher))
    return (log_p.exp() * (log_p - log_q)).sum()


def kl_of_each_choice(student, teacher):
    """The same value, with no gradient through how often each prefix comes up."""
    texts = every_text()
    logits = (each.logits(each.hidden_states(texts, each.prior(15))).clamp(min=-100) for each in (student, teacher))
    kls = torch.distributions.kl_divergence(*(torch.distributions.Categorical(logits=each) for each in logits))
    return student.log_probs(texts, student.prior(15)).sum(1).exp().detach() @ (kls * texts.written).sum(1)


@pytest.mark.parametrize(
    ("discount", "kl", "wrap", "settings"),
    [
        (1, exact_kl, None, {}),
        (1, exact_kl, None, {"baseline": "greedy", "micro_batch_size": 15_000}),
        (0, exact_kl, stepped, {}),
        (0, kl_of_each_choice, None, {}),
    ],
)
def test_the_return_and_the_gradient_are_those_of_the_reverse_kl(pair, discount, kl, wrap, settings):
    student, teacher = pair
    envs = gym.make_vec(ID, 30_000, tokenizer=LETTERS, max_length=3, reward=2 * Teacher(teacher, discount=discount))
    agent = Reinforce(wrap(envs) if wrap else envs, student, kl=0, normalize=False, device="cpu", **settings)
    loss, metrics = agent.loss(agent.collector.collect(student, 30_000, seed=0))
    weights = [weight for weight in student.parameters() if weight.requires_grad]
    exact, estimate = (
        torch.nn.utils.parameters_to_vector(torch.autograd.grad(each, weights)) for each in (2 * kl(*pair), loss)
    )
    assert metrics["reward"] == pytest.approx(-2 * exact_kl(*pair).item(), rel=0.03)
    assert (estimate - exact).norm() < 0.03 * exact.norm()


def test_reinforce_and_sb3_both_come_close_to_the_teacher_and_do_not_collapse_on_its_mode(pair):
    student, teacher = pair
    envs = gym.make_vec(ID, 64, tokenizer=LETTERS, max_length=3, reward=Teacher(teacher), device="cpu")
    before = exact_kl(student, teacher)
    model = A2C(TextPolicy, TextVecEnv(envs), 0.01, gamma=1, policy_kwargs={"start": student}, seed=0, device="cpu")
    model.learn(25_000, KlAnchor(student, kl=0))
    Reinforce(envs, student, kl=0, learning_rate=0.02, device="cpu").learn(10_000)
    assert max(exact_kl(student, teacher), exact_kl(trained_policy(model), teacher)) < 0.1 * before


@pytest.mark.parametrize("kind", ["guided", "gpt2", "chat", "t5"])
def test_stepping_and_any_chunks_equal_scoring_whole_episodes(run, models, chat_model, kind):
    model = (models | {"guided": run, "chat": chat_model})[kind]
    prompts, teacher = (
        CHATS if kind == "chat" else ["a", "two sad cooks", "" if kind != "t5" else "two"],
        Teacher(model),
    )
    envs = gym.make_vec(ID, 12, tokenizer=model, prompts=prompts, max_new_tokens=6, reward=teacher)
    agent = Reinforce(stepped(envs), model, samples_per_prompt=1)
    rollout = agent.collector.collect(agent.policy, 24, seed=0)
    episodes = rollout.episodes
    whole = teacher.score(episodes).token_rewards
    assert_close(rollout.term_rewards["wrapped"], whole, atol=1e-4, rtol=0)
    head, state = teacher.checked_advance(Chunk.head(episodes, 2), teacher.start(episodes))
    tail, _ = teacher.checked_advance(Chunk(episodes, episodes.ids[:, 2:], episodes.positions[:, 2:]), state)
    assert_close(torch.cat([head, tail], dim=1), whole, atol=1e-4, rtol=0)


def test_a_chat_is_scored_as_transformers_scores_it(chat_model):
    model = transformers.AutoModelForCausalLM.from_pretrained(chat_model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(chat_model)
    env = gym.make(ID, tokenizer=chat_model, prompts=CHATS[1:2], reward=Teacher(model, tokenizer=tokenizer))
    env.reset()
    reply = tokenizer.encode("a sad cook", add_special_tokens=False)
    prompt = tokenizer.apply_chat_template(CHATS[1], add_generation_prompt=True)["input_ids"]
    logits = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1].detach()
    logits[:, list(env.unwrapped.vocabulary.special_ids)] = -torch.inf
    expected = logits.log_softmax(1)[range(len(reply)), reply].tolist()
    assert [env.step(token)[1] for token in reply] == pytest.approx(expected, abs=1e-4)
    assert all(weight.requires_grad for weight in model.parameters())


def test_a_policy_that_is_its_own_teacher_starts_at_0_and_leaves_the_teacher_behind(pair):
    envs = gym.make_vec(ID, 16, tokenizer=LETTERS, max_length=3, reward=Teacher(pair[0]) + Length(3))
    agent = Reinforce(envs, pair[0], learning_rate=0.1)
    first, second = (agent.update().figures["reward/teacher"] for _ in range(2))
    assert abs(first) < 1e-6 < 1e-2 < abs(second)


def test_what_it_cannot_teach_is_refused_as_the_env_is_made(run, models):
    with pytest.raises(InputError, match="another vocabulary"):
        gym.make(ID, tokenizer=run, reward=f"teacher({models['gpt2']!r})")
    with pytest.raises(InputError, match=r"The teacher cannot act.*at most 1022 tokens"):
        gym.make(ID, tokenizer=models["gpt2"], max_length=2000, reward=Teacher(models["gpt2"]))
    with pytest.raises(InputError, match="tokenizer="):
        Teacher(transformers.AutoModelForCausalLM.from_pretrained(models["gpt2"]))
    with pytest.raises(InputError, match="add it"):
        Teacher(run) * Length(3)


def test_a_teacher_takes_the_place_of_the_default_kl_penalty(run):
    taught, other = (
        gym.make("textenv/Generate-v0", tokenizer=run, reward=each) for each in (Teacher(run), "repetition")
    )
    assert [Reinforce(env, run).settings.kl for env in (taught, other)] == [0, 0.6]
    assert Reinforce(taught, run, kl=0.2).settings.kl == 0.2


def test_a_teacher_that_is_the_students_own_model_object_stays_as_it_was(models):
    model = transformers.AutoModelForCausalLM.from_pretrained(models["gpt2"])
    teacher = Teacher(model, tokenizer=models["gpt2"])
    reward = teacher + (lambda completions: list(map(len, completions)))
    agent = Reinforce(gym.make_vec(ID, 8, tokenizer=models["gpt2"], max_length=4, reward=reward), model)
    texts = agent.update().episodes
    before = teacher.values(texts)
    agent.update()
    assert teacher.values(texts).equal(before)
