"""The CUDA path from end to end. Without a GPU, these run on the simulated one."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from textenv import agents
from textenv.agents import GuiderMPC, MleSettings, Reinforce
from textenv.agents.agent import Agent
from textenv.agents.benchmark import Benchmark
from textenv.episodes import Episodes
from textenv.rewards import GuiderMatching, Keywords
from textenv.runs.loading import load_policy
from textenv.scripts.main import main
from textenv.tasks.styles import Styles

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("ignore:.*ran to max_length")]
ID = "textenv/Generate-v0"


def endless(policy):
    """It writes every text to its full length."""
    policy.special[policy.vocabulary.eos_id] = True
    return policy


def waits_per_token(cuda, write):
    """What 32 more tokens add, so that the waits before and after writing do not count."""
    counts = []
    for length in (16, 16, 48):
        work = write(length)
        work()
        before = cuda.waits
        work()
        counts.append(cuda.waits - before)
    return (counts[2] - counts[1]) / 32


def test_the_simulation_refuses_and_counts_what_cuda_would(simulated_cuda):
    there, here = torch.ones(2, device="cuda"), torch.ones(2)
    for mistake in (lambda: there + here, lambda: here[there.long()], there.numpy, lambda: torch.cat([there, here])):
        with pytest.raises(AssertionError):
            mistake()
    assert (simulated_cuda.waits, (2 * there)[1:].device.type) == (0, "cuda")
    assert (there.sum().item(), there.tolist(), len(there[there > 0]), there.cpu().is_cpu) == (2, [1, 1], 2, True)
    assert simulated_cuda.waits == 4


@pytest.mark.parametrize("kind", ["guided", "gpt2", "llama", "bart", "t5"])
def test_sampling_does_not_wait_at_each_token(simulated_cuda, run, models, kind):
    goal = Styles(["a", "b"]) if kind in ("bart", "t5") else None
    policy = endless(run.policy() if kind == "guided" else load_policy(models[kind], goal))

    def write(length):
        agent, start = Agent(policy, length, 0, "cuda"), Episodes.from_prompts(policy.vocabulary, [""], length)
        return lambda: agent.write(goal.pose(policy.vocabulary, ["a"], "a", length) if goal else start, 1.0)

    assert waits_per_token(simulated_cuda, write) <= 1 / 8 + 1 / 16


def test_an_update_does_not_wait_at_each_token(simulated_cuda, run):
    def write(length):
        envs = gym.make_vec(ID, 4, tokenizer=run, reward="guider + discriminator + repetition", max_length=length)
        return Reinforce(envs, endless(run.policy()), kl=0).update

    assert waits_per_token(simulated_cuda, write) <= 1 / 8


@pytest.mark.parametrize("settings", [{}, {"softness": 0.25}, {"horizon": 2}])
def test_the_controller_does_not_wait_at_each_token(simulated_cuda, run, settings):
    reward = GuiderMatching(run) + Keywords(["garden"], required=True)

    def write(length):
        controller = GuiderMPC(Agent(endless(run.policy()), length, 0, "cuda"), reward=reward, **settings)
        return lambda: controller.generate(3)

    assert waits_per_token(simulated_cuda, write) <= 2 / 8


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_causal_model_on_sdpa_and_graphs_writes_and_learns_as_on_the_cpu(models, kind):
    written = []
    for device in ("cpu", "cuda"):
        envs = gym.make_vec(ID, 4, tokenizer=models[kind], prompts=["a", "two sad"], max_new_tokens=6, device=device)
        agent = Reinforce(envs, models[kind], lora=2, device=device, precision="float32", gradient_checkpointing=True)
        agent.policy.graphs = True
        written.append([agent.generate(prompt=["a cook", "the"], temperature=0) for _ in range(2)])
        assert agent.update().figures["kl"] == pytest.approx(0, abs=1e-3)
    assert agent.policy.network.config._attn_implementation == "sdpa"
    assert written[0] == written[1]


@pytest.mark.parametrize(("reward", "horizon"), [("guider + repetition", 1), ("guider", 3), ("length(5)", 4)])
def test_a_search_that_keeps_every_row_and_replays_its_steps_is_the_cpus(run, reward, horizon):
    written = []
    for device in ("cpu", "cuda"):
        controller = GuiderMPC(run, reward=reward, horizon=horizon, particles=3, device=device)
        controller.policy.graphs = True
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            written.append(controller.generate(prompt=["a", "two sad", "the", ""], temperature=0))
    assert written[0] == written[1]


def test_a_graph_follows_a_reward_that_an_env_took_to_the_cpu(run):
    env = gym.make(ID, tokenizer=run, reward="guider")
    controller = GuiderMPC(run, env, device="cuda")
    controller.policy.graphs = True
    before = controller.generate(3, seed=0)
    env.reset()
    assert controller.generate(3, seed=0) == before


def test_predict_takes_an_envs_tensors(run):
    envs = gym.make_vec(ID, 3, tokenizer=run, tensors=True, device="cuda")
    observations, agent = envs.reset()[0], Reinforce(envs, run)
    assert (
        agent.predict(observations, deterministic=True)[0] == run.vocabulary.encode(agent.generate(temperature=0)[0])[0]
    ).all()


def test_a_search_on_graphs_draws_anew_and_earns_more(run):
    agent = Agent(run.policy(), run.max_length, 0, "cuda")
    agent.policy.graphs, reward = True, GuiderMatching(run)
    plain, first, second = (each.generate(100) for each in (agent, *[GuiderMPC(agent, softness=0)] * 2))
    assert first != second
    returns = [reward.score(Episodes.from_texts(run.vocabulary, texts)).total.mean() for texts in (plain, second)]
    assert returns[1] > returns[0] + 0.1


def test_a_graph_follows_the_weights_when_they_change_or_move(run):
    policy = run.policy().cuda()
    policy.graphs = True
    before = Agent(policy, 8, 0, "cuda").generate(temperature=0)
    agent = Agent(policy.cpu(), 8, 0, "cuda")
    for word in ("kitchen", "garden"):
        policy.bias.data[run.vocabulary.encode(word)[0]] = policy.bias.max() + 100
        assert agent.generate(temperature=0) == [" ".join([word] * 8)] != before


@pytest.mark.parametrize("name", ["Generate", "Simplify", "Transfer"])
def test_an_env_of_tensors_gives_what_the_cpus_does(run, name):
    keywords = {"tokenizer": run, "reward": "guider + discriminator"} if name == "Generate" else {}
    on_cpu, on_gpu = (
        gym.make_vec(f"textenv/{name}-v0", 5, device=device, tensors=True, max_length=32, **keywords)
        for device in ("cpu", "cuda")
    )
    assert_close(on_gpu.reset(seed=0)[0], on_cpu.reset(seed=0)[0], check_device=False)
    for actions in torch.from_numpy(np.random.default_rng(0).integers(10, size=(40, 5))):
        *ours, _ = on_gpu.step(actions.cuda())
        assert ours[1].is_cuda
        ours[0] = {key: part.cpu() for key, part in ours[0].items()} if isinstance(ours[0], dict) else ours[0].cpu()
        assert_close([ours[0], *(part.cpu() for part in ours[1:])], on_cpu.step(actions)[:4], atol=1e-2, rtol=0)


def test_an_update_has_the_cpus_loss_and_gradient(run):
    envs = gym.make_vec(ID, 60, tokenizer=run, reward="guider + discriminator", device="cpu")
    on_cpu, on_gpu = (Reinforce(envs, run, device=device, precision="float32") for device in ("cpu", "cuda"))
    rollout = on_cpu.collector.collect(on_cpu.policy, 60, seed=0)
    moved = {name: getattr(rollout, name).to("cuda") for name in ("episodes", "actions", "latent")}
    moved["term_rewards"] = {name: credit.cuda() for name, credit in rollout.term_rewards.items()}
    on_cpu.loss(rollout)[0].backward()
    on_gpu.loss(replace(rollout, **moved))[0].backward()
    assert_close(on_gpu.policy.output.weight.grad.cpu(), on_cpu.policy.output.weight.grad, atol=1e-2, rtol=1e-2)


def test_every_agent_trains_and_is_judged(run, tmp_path):
    names = "reinforce,mpc,ppo,a2c,dqn,maskable-ppo,recurrent-ppo"
    sizes = {"seeds": 1, "tokens": 1, "num_envs": 16, "episodes": 2}
    benchmark = Benchmark(out=tmp_path, run=run.path, agents=names, rewards=("guider",), device="cuda", **sizes)
    assert len(benchmark.trials()) == 9


@pytest.mark.parametrize("model", ["transformer", "guided-lstm", "gpt2", "t5"])
def test_a_simplifier_trains_and_is_steered(pairs, models, tmp_path, capsys, model):
    level = agents.DifficultySettings(model=models["bert"], steps=2)
    estimator = agents.train_difficulty(
        tmp_path / "level", [(p.text, p.level) for p in pairs.train], level, device="cuda"
    )
    reward = f"difficulty + sari + meaning({models['bert']!r}) + fluency({models['gpt2']!r})"
    settings = agents.SimplifySettings(
        model=models.get(model, model),
        width=8,
        max_length=64,
        reward=reward,
        mle=MleSettings(steps=2),
        rl_steps=1,
        relabel=True,
    )
    few = replace(pairs, train=pairs.train[:40], validation=pairs.validation[:8])
    run = agents.train_simplify(tmp_path / "run", few, settings, estimator=estimator, device="cuda")
    assert main(["sample", str(run.path), "--source", "a cook", "--mpc", "--reward", "difficulty"]) == 0
    assert capsys.readouterr().out.count("\n") == 1


def test_transfer_trains_as_the_paper_does_then_resumes(styles, tmp_path):
    settings = agents.TransferSettings(
        model="guided-lstm",
        width=8,
        reward="style * content + guider",
        mle=MleSettings(steps=2),
        soft_argmax_steps=3,
        rl_steps=1,
    )
    agents.train_transfer(tmp_path, styles, settings, device="cuda")
    run = agents.train_transfer(tmp_path, styles, replace(settings, rl_steps=2), device="cuda", resume=True)
    assert run.state()["step"] == 2


def test_a_generator_is_evaluated(run, corpus, language_model, models, tmp_path):
    (data := tmp_path / "texts.txt").write_text("\n".join(corpus.train[:200]))
    judges = ["--language-model", language_model, "--encoder", models["bert"]]
    report = tmp_path / "report.html"
    assert main(["evaluate", str(run.path), "-n", "20", "--data", str(data), "--html", str(report), *judges]) == 0
    assert report.exists()
