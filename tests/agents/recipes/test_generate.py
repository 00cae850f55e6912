from dataclasses import replace

import pytest
from torch.testing import assert_close

from textenv.agents import PRESETS, Reinforce, train_generate
from textenv.agents.recipes import phases
from textenv.errors import InputError
from textenv.policies import GuidedPolicy


@pytest.fixture
def quick(tiny, monkeypatch):
    monkeypatch.setattr(phases, "CHECKPOINT_EVERY", 2)
    return replace(tiny, width=8, mle=replace(tiny.mle, steps=5), discriminator_steps=5, guider_steps=5, rl_steps=5)


def weights(run):
    return [
        network.state_dict() for network in (run.policy(), run.policy("pretrained"), run.discriminator(), run.guider())
    ]


@pytest.mark.parametrize(
    "stop", list(zip(["mle", "mle", "discriminator", "contrast", "rl", "rl"], [1, 3, 5, 3, 1, 3], strict=True))
)
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(corpus, quick, tmp_path, stop):
    def interrupt(progress):
        if (progress.phase, progress.step) == stop:
            raise KeyboardInterrupt

    unbroken = train_generate(tmp_path / "a", corpus, quick, device="cpu", report=lambda now: now.sample(2))
    with pytest.raises(KeyboardInterrupt):
        train_generate(tmp_path / "b", corpus, quick, device="cpu", report=interrupt)
    resumed = train_generate(tmp_path / "b", corpus, quick, device="cpu", resume=True)
    assert_close(weights(resumed), weights(unbroken), atol=0, rtol=0)


def test_resuming_can_add_rl_steps_and_change_nothing_else(corpus, quick, tmp_path):
    longer = train_generate(tmp_path / "a", corpus, quick, device="cpu")
    train_generate(tmp_path / "b", corpus, replace(quick, rl_steps=3), device="cpu")
    extended = train_generate(tmp_path / "b", corpus, quick, device="cpu", resume=True)
    assert_close(weights(extended), weights(longer), atol=0, rtol=0)
    with pytest.raises(InputError, match="other settings"):
        train_generate(tmp_path / "b", corpus, replace(quick, seed=1), resume=True)
    with pytest.raises(InputError, match="other data"):
        train_generate(tmp_path / "b", corpus.train, quick, resume=True)


@pytest.mark.parametrize(
    "changes", [{"reward": "guidr"}, {"reward": "guider * discriminator"}, {"reward": "guider", "guider": False}]
)
def test_a_mistake_in_the_reward_shows_before_anything_is_written(corpus, quick, tmp_path, changes):
    with pytest.raises(InputError):
        train_generate(tmp_path / "run", corpus, replace(quick, **changes))
    assert not (tmp_path / "run").exists()


def test_five_lines_train_without_a_guider(quick, tmp_path):
    notes, lines = [], ["a b", "b c", "c a b", "a", "b b"]
    run = train_generate(tmp_path, lines, replace(quick, guider=False, max_length=3), notify=notes.append)
    assert not isinstance(run.policy(), GuidedPolicy)
    assert set(" ".join(Reinforce.load(run).generate(50)).split()) == set("abc")
    assert "Left out 1 of 5" in notes[0]


def test_the_papers_objective_is_a_preset(corpus, quick, tmp_path):
    seen, paper = [], PRESETS["paper"]
    train_generate(tmp_path, corpus, replace(quick, reward=paper.reward, rl=paper.rl), report=seen.append)
    assert "reward/guider*discriminator" in seen[-1].metrics
    assert "kl" not in seen[-1].metrics


@pytest.mark.cuda
def test_a_run_trained_on_cuda_opens_on_a_cpu(corpus, quick, tmp_path):
    run = train_generate(tmp_path, corpus, quick, device="cuda")
    assert len(Reinforce.load(run, device="cpu").generate(3)) == 3
