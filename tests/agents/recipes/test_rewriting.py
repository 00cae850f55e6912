import json
import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from torch.distributions import Categorical, kl_divergence

from textenv.agents import (
    SIMPLIFY_PRESETS,
    DifficultySettings,
    GuiderMPC,
    MleSettings,
    Reinforce,
    SimplifySettings,
    TransferSettings,
    train_difficulty,
    train_simplify,
    train_transfer,
)
from textenv.agents.benchmark import Benchmark
from textenv.agents.recipes.soft_argmax import soft_argmax, style_divergence
from textenv.data import Corpus, Example, load_levels, load_styles
from textenv.data.style_swaps import StyleSwaps
from textenv.errors import InputError
from textenv.metrics import level_errors
from textenv.policies import GuidedRewriter, StyleRewriter
from textenv.policies.decoding import complete
from textenv.runs import Run
from textenv.tasks.pairs import demonstrations
from textenv.tasks.styles import Styles
from textenv.tokenization.vocabulary import WordVocabulary

BRIEF = MleSettings(steps=3, batch_size=4)
pytestmark = pytest.mark.filterwarnings("ignore:.*ran to max_length")


def test_an_estimator_learns_the_grammars_levels(models, tmp_path):
    corpus = load_levels("grammar")
    corpus = Corpus(corpus.train[:500], corpus.validation[:50], corpus.test[:100])
    settings = DifficultySettings(model=models["bert"], steps=80, learning_rate=5e-3)
    train_difficulty(tmp_path / "a", corpus, settings)
    estimator = train_difficulty(shutil.move(tmp_path / "a", tmp_path / "b"), corpus, settings, resume=True).estimator()
    assert level_errors(estimator.levels([e.text for e in corpus.test]), [e.level for e in corpus.test])["rmse"] < 0.25


def test_one_source_is_simplified_to_the_level_that_is_asked_for(simplifier, pairs):
    agent, sources = Reinforce.load(simplifier), [pair.source for pair in pairs.test if "while" in pair.source][:20]
    assert np.mean([" near " in text for text in agent.generate(source=sources, target=2)]) > 0.9
    assert np.mean([len(text.split()) == 9 for text in agent.generate(source=sources, target=1)]) > 0.9
    with pytest.raises(InputError, match="Give it a source"):
        agent.generate()


def test_three_styles_are_transferred_with_their_content(transferrer):
    agent, right = Reinforce.load(transferrer), []
    for thing, place in [("soup", "Oslo"), ("tea", "Lima"), ("fish", "Rome"), ("cake", "Bern")]:
        for target, words in {"cross": ("awful", "nasty"), "bored": ("dull", "bland")}.items():
            (output,) = agent.generate(source=f"the {thing} in {place} was great.", target=target)
            right.append(output in [f"the {thing} in {place} was {word}." for word in words])
    assert sum(right) >= 7


def test_swaps_change_the_markers_and_nothing_else(styles):
    examples = load_styles(styles).train
    pairs = [pair for pair in StyleSwaps(examples, sorted(styles)).pairs(examples, 0) if pair.source != pair.text]
    assert len(pairs) > 0.8 * len(examples)
    for pair in pairs:
        assert pair.source.split()[:-1] == pair.text.split()[:-1]
        assert any(pair.source in texts for style, texts in styles.items() if style != pair.style)


@pytest.mark.parametrize("model", ["guided-lstm", "lstm"])
def test_the_papers_form_learns_to_change_the_style(styles, tmp_path, model):
    mle = MleSettings(steps=400, batch_size=32, learning_rate=0.01, weight_decay=0.01)
    settings = TransferSettings(model=model, width=48, mle=mle, soft_argmax_steps=150, rl_steps=0, reward="style")
    agent = Reinforce.load(train_transfer(tmp_path, styles, settings))
    outputs = agent.generate(source=styles["glad"][::3], target="cross")
    assert np.mean(["awful" in text or "nasty" in text for text in outputs]) > 0.7


@pytest.fixture(params=[True, False])
def style_rewriter(request, styles):
    vocabulary = WordVocabulary.build([text for texts in styles.values() for text in texts])
    return StyleRewriter(vocabulary, Styles(list(styles)), 16, guided=request.param).eval()


def test_soft_argmax_has_the_greedy_tokens_value_and_the_softmaxs_gradient(style_rewriter, styles):
    policy, table = style_rewriter, torch.randn(len(style_rewriter.vocabulary), 3)
    greedy = complete(policy, policy.goal.pose(policy.vocabulary, [*styles["glad"][:2], "tea"], "cross", 12), 0)
    embeddings = soft_argmax(policy, greedy, table, 0.5)
    torch.testing.assert_close(embeddings, table[greedy.ids])
    logits = policy.logits(policy.hidden_states(greedy, policy.prior(3)))[greedy.written]
    assert logits.argmax(1).equal(greedy.ids[greedy.written])
    means = (2 * logits).softmax(1) @ table
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), policy.output.weight) for each in (embeddings, means)))


def test_the_code_is_the_sum_of_the_held_tokens_each_rolled_by_its_position(style_rewriter, styles):
    policy = style_rewriter
    policy.selector.weight.normal_(std=3)
    start = policy.goal.pose(policy.vocabulary, ["tea was great", styles["glad"][0]], "cross", 12)
    ids, kept = policy.selection(start)
    assert 0 < (kept[1, :-1] > 0.5).sum() < ids.shape[1] - 1
    for row, length in enumerate(start.source_lengths.tolist()):
        held = [place for place in range(length) if kept[row, place] > 0.5] + [length]
        assert ids[row, length] == policy.vocabulary.eos_id
        expected = sum(policy.embed(ids[row, place]).roll(place) for place in held)
        torch.testing.assert_close(policy.encode(start)[row], expected)


def test_the_regulariser_is_least_at_the_highest_entropy():
    logits, uniform = torch.randn(5, 3), Categorical(logits=torch.zeros(3))
    torch.testing.assert_close(style_divergence(logits), kl_divergence(uniform, Categorical(logits=logits)).mean())
    assert style_divergence(torch.ones(2, 3)).item() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("fixture", "network"), [("format-3/transfer", GuidedRewriter), ("format-4", StyleRewriter)])
def test_a_saved_run_of_the_papers_form_opens_whole_and_resumes_with_its_own_network(tmp_path, fixture, network):
    run = Run(shutil.copytree(Path(__file__).parents[2] / "fixtures" / fixture, tmp_path / "run"))
    expected = json.loads((run.path / "expected.json").read_text())
    real = demonstrations(run.vocabulary, run.goal(), [Example(*pair) for pair in expected["pairs"]], run.max_length)
    assert run.policy().held_out_nll(real) == pytest.approx(expected["nll"], abs=1e-3)
    settings = replace(TransferSettings.of(run), rl_steps=1)
    resumed = train_transfer(run.path, expected["data"], settings, resume=True)
    assert (type(resumed.policy()), resumed.state()["step"]) == (network, 1)
    if network is GuidedRewriter:
        run.save_state({"finished": ["classifier", "mle"]})
        with pytest.raises(InputError, match="earlier method"):
            train_transfer(run.path, expected["data"], settings, resume=True)


def test_the_papers_loss_is_the_reward_times_the_mean_log_probability(simplifier, pairs):
    envs = gym.make_vec("textenv/Simplify-v0", 4, tokenizer=simplifier, data=pairs, reward="difficulty")
    agent = Reinforce(envs, simplifier, settings=SIMPLIFY_PRESETS["paper"].rl)
    rollout = agent.collector.collect(agent.policy, 4, seed=0)
    rewards, log_probs = (
        rollout.term_rewards["difficulty"].sum(1),
        agent.policy.log_probs(rollout.episodes, rollout.latent),
    )
    expected = [-r * row.sum() / m for r, row, m in zip(rewards, log_probs, rollout.episodes.lengths, strict=True)]
    torch.testing.assert_close(agent.loss(rollout)[0], sum(expected) / 4)


@pytest.mark.parametrize("model", ["guided-lstm", "bart", "t5", "gpt2"])
def test_every_kind_of_policy_trains_and_resumes_exactly(models, pairs, tmp_path, model):
    data, rl = Corpus(pairs.train[:12], pairs.validation[:2]), replace(SimplifySettings().rl, batch_size=4, mle=0.1)
    settings = SimplifySettings(
        model=models.get(model, model),
        width=16,
        mle=BRIEF,
        rl=rl,
        rl_steps=2,
        reward="difficulty + sari",
        max_length=70,
    )
    whole = train_simplify(tmp_path / "whole", data, settings)

    def interrupt(progress):
        if progress.phase == "rl":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_simplify(tmp_path / "broken", data, settings, report=interrupt)
    resumed = train_simplify(tmp_path / "broken", data, settings, resume=True)
    torch.testing.assert_close(resumed.state()["parts"]["policy"], whole.state()["parts"]["policy"], atol=0, rtol=0)
    real = demonstrations(whole.vocabulary, whole.goal(), data.train, 70)
    assert resumed.policy().held_out_nll(real) == whole.policy().held_out_nll(real)


@pytest.mark.parametrize("learns", [False, True])
def test_the_controller_raises_the_reward_of_rewrites(simplifier, pairs, learns):
    def sad(completions):
        return [float("pot" in text or "pan" in text) for text in completions]

    envs = gym.make_vec("textenv/Simplify-v0", 64, tokenizer=simplifier, data=pairs, reward=sad)
    agent, sources = Reinforce(envs, simplifier, seed=0), [pair.source for pair in pairs.test[:30]]
    controller = GuiderMPC(agent, candidates=16).learn(20_000 * learns)
    plain, steered = (each.generate(source=sources, target=1, temperature=1.5) for each in (agent, controller))
    assert sum(sad(steered)) > sum(sad(plain))


def test_a_wrapped_env_and_a_stock_sb3_agent_work(pairs):
    env = gym.make("textenv/Simplify-v0", data=pairs)
    wrapped = gym.wrappers.TransformReward(env, lambda reward: 2 * reward)
    assert "reward/wrapped" in Reinforce(wrapped, batch_size=2).update().figures
    assert PPO("MultiInputPolicy", env, n_steps=8, batch_size=8).learn(8).num_timesteps == 8


@pytest.mark.parametrize("env", ["Simplify", "Transfer"])
def test_the_benchmark_runs_every_agent(env, simplifier, transferrer, pairs, styles, tmp_path):
    run, data = (simplifier, pairs) if env == "Simplify" else (transferrer, load_styles(styles))
    rows = [f"{e.source}\t{e.text}\t{e.level}" if e.source else f"{e.text}\t{e.style}" for e in data.train[::3][:90]]
    (tmp_path / "a.tsv").write_text("\n".join(["source\tsimple\tlevel" if env == "Simplify" else "text\tstyle", *rows]))
    agents = "reinforce,mpc,ppo,a2c,dqn,maskable-ppo,recurrent-ppo" if env == "Transfer" else "reinforce,ppo"
    sizes = {"seeds": 1, "tokens": 1, "num_envs": 16, "episodes": 4}
    benchmark = Benchmark(
        out=tmp_path, env=f"textenv/{env}-v0", run=run.path, data=str(tmp_path / "a.tsv"), agents=agents, **sizes
    )
    tokens = {trial.agent: trial.curve[-1]["tokens"] for trial in benchmark.trials()}
    assert [agent for agent, count in tokens.items() if count] == agents.split(",")


def test_reinforce_beats_the_untrained_rewriter(transferrer, styles, tmp_path):
    rows = [f"{text}\t{style}" for style, texts in styles.items() for text in texts]
    (tmp_path / "a.tsv").write_text("\n".join(["text\tstyle", *rows]))
    (tmp_path / "mine.py").write_text(
        "def liked(texts): return [any(w in text for w in ('great', 'nasty', 'dull')) + 0.0 for text in texts]"
    )
    files = {"run": transferrer.path, "data": str(tmp_path / "a.tsv"), "rewards": (f"{tmp_path}/mine.py:liked",)}
    sizes = {"seeds": 1, "tokens": 8000, "episodes": 128, "kl": 0.0, "learning_rates": (1e-3,)}
    trials = Benchmark(out=tmp_path, env="textenv/Transfer-v0", agents="reinforce", **files, **sizes).trials()
    returns = {trial.agent: trial.curve[-1]["return"] for trial in trials}
    assert returns["reinforce"] > returns["pretrained"] + 0.2


@pytest.mark.parametrize("lines", [("nice {}", "grim {}"), ("这个{}很好", "这个{}很差")])
def test_transfer_trains_on_five_lines_in_any_script_and_its_agent_saves_whole(lines, tmp_path):
    data = {style: [line.format(thing) for thing in "茶饭鱼汤面"] for style, line in zip("ab", lines, strict=True)}
    run = train_transfer(
        tmp_path / "run", data, TransferSettings(model="lstm", width=8, mle=BRIEF, rl_steps=1, reward="style")
    )
    Reinforce.load(run).save(tmp_path / "agent")
    assert repr(gym.make("textenv/Transfer-v0", tokenizer=tmp_path / "agent").unwrapped.task.reward) == "style*content"


def test_a_scale_on_which_higher_is_simpler_is_refused(pairs, tmp_path):
    with pytest.raises(InputError, match="negate them"):
        train_simplify(tmp_path, [(p.source, p.text, -p.level) for p in pairs.train], SimplifySettings(model="lstm"))


def test_resuming_never_clears_a_folder_that_is_no_run(pairs, tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine")
    with pytest.raises(InputError, match="already holds"):
        train_simplify(tmp_path, pairs, resume=True)


def test_a_level_far_above_the_sources_is_told_as_one_just_above(simplifier):
    goal = simplifier.goal()
    features = goal.features(goal.pose(simplifier.vocabulary, ["a cook."] * 3, [1, 2, 3], 20))
    assert features[1].tolist() == features[2].tolist() != features[0].tolist()
