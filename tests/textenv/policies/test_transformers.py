from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
import transformers

from textenv.agents import GuiderMPC, Reinforce
from textenv.agents.actor import Actor
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.policies.decoding import complete, generate
from textenv.runs import Run
from textenv.runs.loading import load_policy, load_vocabulary
from textenv.tasks.styles import Styles
from textenv.tokenization.subwords import SubwordVocabulary

SOURCES = ["a cook.", "two happy poets read a book in the library.", "the kind florist"]
GOAL = Styles(["plain", "ornate"])


@pytest.mark.parametrize("text", ["<eos> and <pad>", "Ünïcode 猫 🙂", "  spaced  out ", "<s>[bold]<3>"])
def test_any_text_comes_back_exactly_and_holds_no_special_id(models, text):
    for vocabulary in (SubwordVocabulary.build(SOURCES), load_vocabulary(models["bart"])):
        ids = vocabulary.encode(text)
        assert vocabulary.decode(ids) == text
        assert not {vocabulary.eos_id, *vocabulary.special_ids} & set(ids)


def test_a_tokenizer_with_no_padding_gets_an_id_for_it(models):
    tokenizer = transformers.AutoTokenizer.from_pretrained(models["gpt2"])
    vocabulary = load_vocabulary(tokenizer)
    assert vocabulary == load_vocabulary(models["gpt2"])
    assert (vocabulary.pad_id, len(vocabulary)) == (len(tokenizer), len(tokenizer) + 1)


@pytest.mark.parametrize("kind", ["bart", "t5"])
def test_an_encoder_decoder_gives_its_models_own_likelihood(models, kind):
    policy, model = load_policy(models[kind], GOAL), transformers.AutoModelForSeq2SeqLM.from_pretrained(models[kind])
    vocabulary, start = policy.vocabulary, GOAL.pose(policy.vocabulary, SOURCES, "plain", 30)
    episodes = replace(Episodes.from_texts(vocabulary, SOURCES[::-1]), sources=start.sources, targets=start.targets)
    ours, embed = policy.log_probs(episodes, policy.prior(3)).sum(1), model.get_input_embeddings()
    token = 30 * policy.embedding_scale * policy.target_token(torch.tensor([[1.0, 0.0]]))
    for row, (source, text) in enumerate(zip(SOURCES, SOURCES[::-1], strict=True)):
        opening, labels = vocabulary.opening, [*vocabulary.encode(text), vocabulary.eos_id]
        body = embed(torch.tensor([*vocabulary.encode(source), vocabulary.eos_id]))
        inputs = torch.cat([embed(torch.tensor(opening, dtype=torch.long)), token, body])[None]
        logits = model(inputs_embeds=inputs, labels=torch.tensor([opening + labels])).logits[0, len(opening) :]
        log_probs = logits.masked_fill(policy.special, -torch.inf).log_softmax(1)
        assert ours[row].item() == pytest.approx(log_probs[range(len(labels)), labels].sum().item(), rel=1e-4)


@pytest.mark.parametrize("kind", ["gpt2", "llama", "bart", "t5"])
def test_the_cache_gives_what_one_pass_gives_while_rows_restart(models, kind):
    policy, rng = load_policy(models[kind], GOAL), np.random.default_rng(0)
    torch.nn.init.normal_(policy.target_shift.weight, std=0.01)
    keywords = {"sources": SOURCES, "target": ["plain", "ornate", "plain"], "reward": "content", "max_length": 30}
    data = {"plain": ["a"], "ornate": ["b"]}
    envs = gym.make_vec("textenv/Transfer-v0", 3, tokenizer=models[kind], data=data, device="cpu", **keywords)
    actor, (observations, _) = Actor(policy), envs.reset(seed=0)
    for _ in range(40):
        actions = np.where(rng.random(3) < 0.2, policy.vocabulary.eos_id, rng.integers(50, 200, 3))
        stepped, now = actor.log_probs(observations, torch.tensor(actions)), actor.seen
        ids = now.ids.scatter(1, now.lengths[:, None], torch.tensor(actions)[:, None])
        after = replace(now, ids=ids, lengths=now.lengths + 1, prompt_lengths=now.lengths)
        whole = policy.log_probs(after, policy.prior(3)).sum(1)
        torch.testing.assert_close(stepped[~now.ended], whole[~now.ended], atol=2e-3, rtol=0)
        observations, *_ = envs.step(actions)


@pytest.mark.parametrize("kind", ["gpt2", "bart", "t5"])
def test_a_saved_model_writes_the_same_with_no_model_folder(models, kind, tmp_path):
    policy = load_policy(models[kind], GOAL)
    run, start = (
        Run.create(tmp_path, policy.vocabulary, 30, overwrite=False),
        GOAL.pose(policy.vocabulary, SOURCES, "plain", 30),
    )
    run.save("policy", policy)
    assert complete(run.policy(), start, 0).texts == complete(policy, start, 0).texts
    assert models[kind].encode() not in (tmp_path / "policy.safetensors").read_bytes()


def test_a_language_model_learns_from_a_plain_function(models):
    def vowels(completions, **_):
        return [text.count("e") for text in completions]

    envs = gym.make_vec(
        "textenv/Generate-v0", 32, tokenizer=models["gpt2"], prompts=["a", "the kind"], reward=vowels, max_length=8
    )
    agent = Reinforce(envs, policy=models["gpt2"], learning_rate=3e-3, kl=0.05, seed=0)
    rewards = [agent.update().figures["reward"] for _ in range(30)]
    assert np.mean(rewards[-5:]) > 1.5 * np.mean(rewards[:5])
    assert all(text.startswith("the kind ") for text in GuiderMPC(agent).generate(2, prompt="the kind "))


def test_a_model_of_the_wrong_kind_or_a_mistyped_run_is_refused(models, tmp_path):
    with pytest.raises(InputError, match="is an encoder-decoder"):
        generate(load_policy(models["t5"]), ["a"], 5)
    with pytest.raises(InputError, match="not a run folder"):
        load_policy(str(tmp_path / "typo"))
    with pytest.raises(InputError, match="at most 1022 tokens"):
        generate(load_policy(models["gpt2"]), [""], 2000)


@pytest.mark.cuda
@pytest.mark.parametrize("kind", ["gpt2", "bart", "t5"])
def test_cuda_gives_the_cpus_likelihood(models, kind):
    policy = load_policy(models[kind], GOAL)
    episodes = complete(policy, GOAL.pose(policy.vocabulary, SOURCES, "plain", 30))
    on_cpu = policy.log_probs(episodes, policy.prior(3))
    torch.testing.assert_close(
        policy.cuda().log_probs(episodes.to("cuda"), policy.prior(3)).cpu(), on_cpu, atol=1e-2, rtol=0
    )


def test_a_model_keeps_its_own_head_and_its_shape(models, tmp_path):
    vocabulary = load_vocabulary(models["t5"])
    config = transformers.AutoConfig.from_pretrained(models["t5"], vocab_size=len(vocabulary) + 5)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config).bfloat16()
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    head, run = model.lm_head.weight.float(), Run.create(tmp_path, vocabulary, 30, overwrite=False)
    run.save("policy", load_policy(model, GOAL, vocabulary))
    torch.testing.assert_close(run.policy().model.lm_head.weight, head)
    assert load_policy(models["gpt2"]).model.config.vocab_size == len(load_vocabulary(models["gpt2"])) - 1


def test_a_model_that_scales_its_embeddings_is_read_rightly(models):
    vocabulary, sizes = load_vocabulary(models["t5"]), {"encoder_layers": 1, "decoder_layers": 1, "d_model": 32}
    config = transformers.PegasusConfig(vocab_size=len(vocabulary), scale_embedding=True, init_std=0.2, **sizes)
    policy = load_policy(transformers.PegasusForConditionalGeneration(config), GOAL, vocabulary)
    assert policy._input_scales[""] == 32**0.5


def test_rows_that_have_ended_do_not_run_off_the_positions(models):
    vocabulary = load_vocabulary(models["gpt2"])
    config = transformers.AutoConfig.from_pretrained(models["gpt2"], n_positions=32)
    policy = load_policy(transformers.GPT2LMHeadModel(config), vocabulary=vocabulary)
    assert generate(policy, ["a"] * 15 + [" ".join(["a"] * 25)], 30, temperature=0).ended.all()


def test_bfloat16_is_not_thrown_by_an_offset_in_all_logits(models):
    policy, hidden = load_policy(models["gpt2"]), torch.randn(8, 32)
    policy.model.lm_head.weight.data += 20
    exact, policy.precision = policy.logits(hidden).softmax(1), "bfloat16"
    torch.testing.assert_close(policy.logits(hidden).float().softmax(1), exact, atol=1e-4, rtol=0.05)
