"""Killed, or out of disk, in any phase of any recipe: a resumed run ends with the weights of an unbroken one."""

import multiprocessing
import random
import signal
import time
from dataclasses import replace
from functools import partial

import interrupted
import pytest
import torch

from textenv import agents
from textenv.agents import MleSettings, ReinforceSettings
from textenv.data import Corpus, load_levels

KILLS_PER_RECIPE = 5
BRIEF = {"width": 8, "mle": MleSettings(steps=12, batch_size=4), "rl": ReinforceSettings(batch_size=4), "rl_steps": 6}


@pytest.fixture
def recipe(request, corpus, pairs, styles, models):
    levels = load_levels("grammar")
    data, settings = {
        "generate": (corpus.train[:30], agents.GenerateSettings(discriminator_steps=5, guider_steps=5, **BRIEF)),
        "difficulty": (Corpus(levels.train[:30]), agents.DifficultySettings(model=models["bert"], steps=30)),
        "simplify": (pairs.train[:12], agents.SimplifySettings(model="transformer", reward="difficulty", **BRIEF)),
        "transfer": (
            {style: texts[:6] for style, texts in styles.items()},
            agents.TransferSettings(model="guided-lstm", reward="style", soft_argmax_steps=6, **BRIEF),
        ),
    }[request.param]
    return partial(getattr(agents, f"train_{request.param}"), data=data, settings=settings, device="cpu", resume=True)


def attempt(recipe, out, seconds=None, **keywords):
    """Its exit code and how long it trained. After `seconds` it is killed."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["textenv.agents", "torch.utils.tensorboard", "torch._dynamo", "transformers.models.mbart.modeling_mbart"]
    )
    process = context.Process(target=interrupted.train, args=(recipe, out, started := context.Event()), kwargs=keywords)
    process.start()
    started.wait(60)
    began = time.monotonic()
    process.join(seconds)
    process.kill()
    process.join()
    return process.exitcode, time.monotonic() - began


def weights(folder):
    return {file.name: file.read_bytes() for file in folder.glob("*.safetensors")}


@pytest.mark.parametrize("recipe", ["generate", "difficulty", "simplify", "transfer"], indirect=True)
def test_kills_and_a_full_disk_change_nothing(recipe, tmp_path):
    rng, broken = random.Random(0), tmp_path / "broken"
    code, seconds = attempt(recipe, tmp_path / "whole")
    assert code == 0
    assert attempt(recipe, broken, largest_file=30_000)[0] == 3
    for _ in range(KILLS_PER_RECIPE):
        assert attempt(recipe, broken, rng.uniform(0.1, 0.4) * seconds)[0] in (0, -signal.SIGKILL)
    assert attempt(recipe, broken)[0] == 0
    assert weights(broken) == weights(tmp_path / "whole")


def test_rl_that_harms_the_policy_is_undone_and_the_user_is_told(corpus, tiny, tmp_path):
    settings, told = replace(tiny, width=16, rl_steps=5, rl=ReinforceSettings(learning_rate=0.3, kl=0)), []
    run = agents.train_generate(tmp_path, corpus, settings, notify=told.append)
    assert "REINFORCE: validation_nll got worse after update 0, so those weights are kept." in told
    torch.testing.assert_close(run.policy().state_dict(), run.policy("pretrained").state_dict())
