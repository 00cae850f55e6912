"""LoRA, GRPO, several epochs, micro-batches, export and logging, on tiny Hugging Face models."""

import json
import shutil
from copy import deepcopy
from pathlib import Path
from statistics import fmean

import gymnasium as gym
import peft
import pytest
import torch
import transformers as t
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from textenv.agents import Reinforce
from textenv.agents.reinforce.loss import clipped_loss
from textenv.errors import InputError
from textenv.policies.sampling import draw

CHATS = [[{"role": "user", "content": text}] for text in ("a", "two happy cooks", "the poet reads", "a sad nurse")]
TEXTS = [chat[0]["content"] for chat in CHATS]


def size(completion_ids):
    return [float(sum(ids) % 7) for ids in completion_ids]


def make(model, count=16, prompts=CHATS, reward=size, **keywords):
    keywords |= {"tokenizer": model, "prompts": prompts, "reward": reward, "max_new_tokens": 5}
    return gym.make_vec("textenv/Generate-v0", count, **keywords)


def trained(agent):
    return {name: weight for name, weight in agent.policy.model.named_parameters() if weight.requires_grad}


def perturbed(agent):
    for weight in trained(agent).values():
        weight.data += 0.03 * torch.randn_like(weight)
    return agent


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("beta", "temperature", "loss_type"), [(0, 1, "dapo"), (0.3, 0.7, "dapo"), (0.3, 1, "grpo")])
def test_the_gradient_equals_trls_on_the_same_batch(chat_model, tmp_path, beta, temperature, loss_type):
    """TRL samples and scores the batch. It masks no token, so the model is one that never writes a masked one."""
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    settings = {"kl": beta, "temperature": temperature, "length_normalized": loss_type == "grpo"}
    model, envs = t.AutoModelForCausalLM.from_pretrained(chat_model), make(chat_model)
    model.lm_head.bias = torch.nn.Parameter(torch.zeros(model.config.vocab_size))
    model.lm_head.bias.data[list(envs.unwrapped.vocabulary.special_ids)], model.lm_head.bias.data[1] = -100, 4
    agent = perturbed(Reinforce(envs, model, lora=2, baseline="group", **settings))
    options = {"num_generations": 4, "max_completion_length": 5, "per_device_train_batch_size": 16, "bf16": False}
    config = trl.GRPOConfig(
        tmp_path, beta=beta, temperature=temperature, loss_type=loss_type, use_cpu=True, report_to="none", **options
    )
    rows = [{"prompt": chat} for chat in CHATS]
    theirs = deepcopy(agent.policy.model)
    trainer = trl.GRPOTrainer(
        theirs, lambda completion_ids, **_: size(completion_ids), config, datasets.Dataset.from_list(rows)
    )
    if "ref" in theirs.peft_config:  # TRL's reference would be a copy of the adapter as it is now.
        theirs.delete_adapter("ref")
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    batch = trainer._generate_and_score_completions(rows := [row for row in rows for _ in range(4)])
    trainer._compute_loss(theirs, batch).backward()

    episodes = agent.task.pose(rows).extended(batch["completion_ids"])
    assert len(set(episodes.written.sum(1).tolist())) > 1
    agent.loss(agent.collector._scored(episodes, episodes, episodes.ids, agent.policy.prior(16)))[0].backward()
    expected = {name: weight.grad for name, weight in theirs.named_parameters() if name in trained(agent)}
    assert_close({name: weight.grad for name, weight in trained(agent).items()}, expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("baseline", ["group", "leave-one-out"])
def test_micro_batches_add_up_to_the_batchs_update(chat_model, baseline):
    gradients = []
    for micro in (None, 5):
        torch.manual_seed(0)
        settings = {"baseline": baseline, "epochs": 2, "entropy": 0.1, "micro_batch_size": micro, "learning_rate": 1e-3}
        agent = perturbed(Reinforce(make(chat_model), chat_model, lora=2, seed=0, **settings))
        metrics = agent.update().figures
        gradients.append(({name: weight.grad for name, weight in trained(agent).items()}, metrics))
    assert_close(*gradients, atol=1e-4, rtol=1e-2)


def test_clipping_stops_the_gradient_of_a_ratio_that_has_moved_far_enough():
    log_ratios = torch.tensor([[1.3, 1.1, 0.7, 0.7, 1.3]]).log().requires_grad_()
    clipped_loss(log_ratios, torch.tensor([[1.0, 1, 1, -1, -1]]), 1, 0.2).backward()
    assert log_ratios.grad[0].tolist() == pytest.approx([0, -1.1, -0.7, 0, 1.3])


def test_a_shared_prompt_has_the_gradient_of_reading_each_row_whole(chat_model):
    agent = Reinforce(make(chat_model), chat_model)
    episodes, policy = agent.update().episodes, agent.policy
    weights, gradients = torch.randn(episodes.ids.shape) * episodes.written, []
    logits = policy.model(episodes.ids).logits.roll(1, 1).masked_fill(policy.special, -1e4)
    for log_probs in (
        policy.log_probs(episodes, policy.prior(16)),
        logits.log_softmax(2).gather(2, episodes.ids[..., None])[..., 0],
    ):
        gradients.append(torch.autograd.grad((log_probs * weights).sum(), list(trained(agent).values())))
    assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", ["gpt2", "chat", "t5"])
def test_lora_learns_saves_only_its_adapter_and_exports_what_it_generates(models, chat_model, tmp_path, kind):
    def vowels(completion_ids):
        return [sum(index < 250 for index in ids) for ids in completion_ids]

    name, prompts = (chat_model, CHATS) if kind == "chat" else (models[kind], TEXTS)
    envs = make(name, 32, prompts, vowels)
    agent = Reinforce(envs, name, lora=4, baseline="group", learning_rate=0.01, seed=0)
    metrics = [agent.update().figures for _ in range(40)]
    assert fmean(each["reward"] for each in metrics[-5:]) > fmean(each["reward"] for each in metrics[:3]) + 0.4
    assert metrics[0]["kl"] == pytest.approx(0, abs=1e-4) != metrics[-1]["kl"]
    agent.save(tmp_path / "run")
    assert all("lora_" in key for key in load_file(tmp_path / "run/policy.safetensors"))
    greedy = agent.generate(prompt=prompts, temperature=0)
    assert Reinforce.load(tmp_path / "run").generate(prompt=prompts, temperature=0) == greedy

    agent.export(tmp_path / "model")
    tokenizer = t.AutoTokenizer.from_pretrained(tmp_path / "model")
    model = (t.AutoModelForSeq2SeqLM if kind == "t5" else t.AutoModelForCausalLM).from_pretrained(tmp_path / "model")
    for prompt, ids in zip(prompts, agent.write(agent.task.prompts, 0).completion_ids, strict=True):
        encode = tokenizer.apply_chat_template if kind == "chat" else tokenizer
        inputs = encode(prompt, return_tensors="pt", **{"add_generation_prompt": True} if kind == "chat" else {})
        assert model.generate(**inputs)[0, 1 if kind == "t5" else inputs["input_ids"].shape[1] :].tolist() == ids
    with pytest.raises(InputError, match="not empty"):
        agent.export(tmp_path / "model")
    assert_close(trained(Reinforce.load(tmp_path / "run", envs).learn(1)), trained(agent.learn(1)))


@pytest.mark.parametrize("edited", [False, True])
def test_a_peft_model_in_bfloat16_trains_and_its_run_opens(chat_model, tmp_path, edited):
    """A base that is not what its name gives is saved whole."""
    base = t.AutoModelForCausalLM.from_pretrained(chat_model, dtype=torch.bfloat16)
    base.model.norm.weight.data += edited
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], use_rslora=True))
    agent = Reinforce(make(chat_model), model, learning_rate=0.01).learn(200)
    assert {(w.requires_grad, w.dtype) for w in model.parameters()} == {(True, torch.float32), (False, torch.bfloat16)}
    agent.save(tmp_path)
    assert all("lora_" in key for key in load_file(tmp_path / "policy.safetensors")) != edited
    episodes, loaded = agent.write(agent.task.prompts, 1), Reinforce.load(tmp_path).policy
    assert_close(*(each.log_probs(episodes, each.prior(4)) for each in (loaded, agent.policy)), atol=0.2, rtol=0)


def test_an_adapter_is_refused_once_its_base_has_changed(chat_model, tmp_path):
    folder = str(shutil.copytree(chat_model, tmp_path / "base"))
    Reinforce(make(folder), folder, lora=2).save(tmp_path / "run")
    model = t.AutoModelForCausalLM.from_config(t.AutoConfig.from_pretrained(folder))
    model.model.norm.weight.data += 1
    model.save_pretrained(folder)
    with pytest.raises(InputError, match="has changed since"):
        Reinforce.load(tmp_path / "run")


def test_what_cannot_have_an_adapter_or_be_exported_is_refused(run, simplifier, tmp_path):
    with pytest.raises(InputError, match="lora= needs"):
        Reinforce.load(run, lora=4)
    for source, message in ((run, "Only a Hugging Face"), (simplifier, "targets")):
        with pytest.raises(InputError, match=message):
            Reinforce.load(source).export(tmp_path)


def test_learning_can_be_watched(chat_model, tmp_path, capsys):
    def noted(completion_ids, log_extra):
        log_extra("first", [ids[0] for ids in completion_ids])
        return [0] * 8 + size(completion_ids[8:])

    updates, envs = [], make(chat_model, prompts=[f"<b>{number}" for number in range(99)], reward=noted)
    Reinforce(envs, chat_model, baseline="group").learn(1, updates.append, progress_bar=True, tensorboard_log=tmp_path)
    assert "reward=" in capsys.readouterr().err
    board = EventAccumulator(str(tmp_path)).Reload()
    logged = {name: board.Scalars(f"train/{name}")[0].value for name in updates[0].figures}
    assert (logged["frac_reward_zero_std"], logged["capped"]) == (0.5, updates[0].episodes.capped.float().mean())
    assert logged["reward_std"] == pytest.approx(
        torch.tensor(noted(updates[0].episodes.completion_ids, print)).std(correction=0)
    )
    assert 4 < logged["entropy"] < 6.3
    text = board.Tensors("train/samples/text_summary")[0].tensor_proto.string_val[0].decode()
    assert text.startswith("    <b>")
    assert "    first: " in text


@pytest.mark.parametrize("top_p", [0.05, 0.5, 0.9])
def test_top_p_keeps_the_tokens_that_transformers_does(top_p):
    logits = 2 * torch.randn(1, 30)
    kept = t.TopPLogitsWarper(top_p)(None, logits.clone()).isfinite()[0]
    assert draw(logits, count=5000, top_p=top_p).unique().tolist() == kept.nonzero()[:, 0].tolist()


def test_a_run_of_format_2_on_a_causal_model_writes_what_it_wrote():
    folder = Path(__file__).parents[2] / "fixtures/format-2/causal"
    agent, expected = Reinforce.load(folder), json.loads((folder / "expected.json").read_text())
    episodes = agent.write(agent.task.pose(["", "a cook"]), 0)
    assert episodes.texts == expected["texts"]
    log_probs = agent.policy.log_probs(episodes, agent.policy.prior(2)).sum(1)
    assert log_probs.tolist() == pytest.approx(expected["log_probs"], abs=1e-3)


def gradients(agent, rollout):
    weights = list(trained(agent).values())
    return torch.autograd.grad(agent.loss(rollout)[0], weights)


def test_equal_episodes_and_those_with_no_advantage_cost_less_and_give_the_plain_gradient(chat_model):
    def only_short_prompts(prompts, completion_ids):
        return [
            sum(ids) % 7 * (len(prompt[0]["content"]) < 12) for prompt, ids in zip(prompts, completion_ids, strict=True)
        ]

    envs = make(chat_model, 32, reward=only_short_prompts)
    agent = perturbed(Reinforce(envs, chat_model, lora=2, kl=0, normalize=False, samples_per_prompt=4, seed=0))
    start, episodes, latent = agent.collector.sample(agent.policy, 32, 0, group=4)
    twins = torch.arange(32) - (torch.arange(32) % 4 == 1).long()
    rollout = agent.collector._scored(start, episodes[twins], episodes.ids[twins], latent)
    rewards, groups = sum(rollout.term_rewards.values()).sum(1), rollout.episodes.groups()
    others = (groups[:, None] == groups) & ~torch.eye(32, dtype=torch.bool)
    advantages = rewards - (others * rewards).sum(1) / others.sum(1)
    policy, ids = agent.policy, rollout.episodes.ids
    logits = policy.all_logits(policy.hidden_states(rollout.episodes, latent))
    picked = logits.log_softmax(2).gather(2, ids[..., None])[..., 0].where(rollout.episodes.written, 0)
    expected = torch.autograd.grad(-(advantages * picked.sum(1)).mean(), list(trained(agent).values()))

    learned_from, log_probs = [], policy.log_probs
    policy.log_probs = lambda part, *rest: (
        learned_from.append(len(part) * torch.is_grad_enabled()) or log_probs(part, *rest)
    )
    assert_close(gradients(agent, rollout), expected, atol=1e-5, rtol=1e-3)
    assert 0 < sum(learned_from) == len(ids[advantages != 0].unique(dim=0)) < 24


def kept_for_backward(agent, rollout):
    """The bytes of activations that the loss holds, and its gradients."""
    weights, kept = {weight.untyped_storage().data_ptr() for weight in agent.policy.parameters()}, {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        result = gradients(agent, rollout)
    return sum(storage.nbytes() for place, storage in kept.items() if place not in weights), result


@pytest.mark.parametrize("prompts", [CHATS, ["", "a cook"]])
def test_checkpointing_gives_the_same_gradient_and_keeps_less(chat_model, prompts):
    agent = perturbed(Reinforce(make(chat_model, prompts=prompts), chat_model, lora=2, samples_per_prompt=1))
    rollout = agent.collector.collect(agent.policy, 16, 0)
    lean = Reinforce(agent.env, deepcopy(agent.policy), gradient_checkpointing=True)
    lean.load_state_dict(agent.state_dict())  # For the same reference policy.
    (plain_bytes, expected), (lean_bytes, result) = (kept_for_backward(each, rollout) for each in (agent, lean))
    assert_close(result, expected, atol=1e-5, rtol=1e-3)
    assert lean_bytes < plain_bytes


def test_checkpointing_is_refused_where_it_would_do_nothing(run):
    with pytest.raises(InputError, match="micro_batch_size"):
        Reinforce(None, run, gradient_checkpointing=True)


def test_a_reference_stored_in_bfloat16_computes_what_the_policy_does(chat_model):
    agent = Reinforce(make(chat_model), chat_model, precision="bfloat16")
    assert torch.bfloat16 in {weight.dtype for weight in agent.state_dict()["reference"].values()}
    assert agent.loss(agent.collector.collect(agent.policy, 16, 0))[1]["kl"] == 0
    assert agent.update().figures["kl"] == pytest.approx(0, abs=0.02)  # The sampler rounds otherwise.
    assert {weight.dtype for weight in agent.policy.parameters()} == {torch.float32}


def test_an_adapter_that_came_trained_is_its_own_reference_before_and_after_saving(chat_model, tmp_path):
    model = perturbed(Reinforce(make(chat_model), chat_model, lora=2)).policy.model
    agent = Reinforce(make(chat_model), model, learning_rate=0.01, seed=0)
    assert agent.update().figures["kl"] == pytest.approx(0, abs=1e-5)
    agent.save(tmp_path / "run")
    ours, resumed = (each.update().figures["kl"] for each in (agent, Reinforce.load(tmp_path / "run", agent.env)))
    assert resumed == pytest.approx(ours, abs=1e-5)
    assert abs(ours) > 1e-4


def test_a_second_adapter_on_one_model_object_is_refused(chat_model):
    model = t.AutoModelForCausalLM.from_pretrained(chat_model)
    Reinforce(make(chat_model), model, lora=2)
    with pytest.raises(InputError, match="has an adapter already"):
        Reinforce(make(chat_model), model, lora=2)


def test_a_run_and_an_export_keep_the_envs_chat_template_and_length(chat_model, tmp_path):
    tokenizer = t.AutoTokenizer.from_pretrained(chat_model)
    tokenizer.chat_template = "be kind " + tokenizer.chat_template
    envs = gym.make_vec("textenv/Generate-v0", 2, tokenizer=tokenizer, prompts=CHATS, reward=size, max_length=70)
    agent = Reinforce(envs, chat_model, lora=2)
    agent.save(tmp_path / "run")
    agent.export(tmp_path / "model")
    loaded = Reinforce.load(tmp_path / "run")
    assert loaded.task.pose(CHATS).ids.equal(agent.task.pose(CHATS).ids)
    assert t.AutoTokenizer.from_pretrained(tmp_path / "model").chat_template == tokenizer.chat_template
    settings = t.GenerationConfig.from_pretrained(tmp_path / "model")
    assert settings.max_length == 70
