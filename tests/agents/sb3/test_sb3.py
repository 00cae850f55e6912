from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from torch.testing import assert_close

from textenv.agents import Reinforce
from textenv.agents.actor import Actor
from textenv.agents.sb3 import (
    KlAnchor,
    MaskableTextPolicy,
    RecurrentTextPolicy,
    TextPolicy,
    TextQPolicy,
    TextVecEnv,
    UpdateRewards,
    trained_policy,
)
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.rewards import Discriminator
from textenv.runs.loading import load_policy

ID = "textenv/Generate-v0"
ON_POLICY = {"n_steps": 16, "batch_size": 64, "n_epochs": 1}
ALGORITHMS = [
    (PPO, TextPolicy, ON_POLICY),
    (A2C, TextPolicy, {}),
    (MaskablePPO, MaskableTextPolicy, ON_POLICY),
    (RecurrentPPO, RecurrentTextPolicy, ON_POLICY),
    (DQN, TextQPolicy, {"buffer_size": 1000}),
]


def test_stock_sb3_works_untouched():
    assert PPO("MlpPolicy", gym.make(ID), n_steps=64, device="cpu").learn(64).num_timesteps == 64
    assert MaskablePPO("MlpPolicy", make_vec_env(ID, 2), n_steps=32, device="cpu").learn(64).num_timesteps == 64


def test_the_native_vec_env_equals_sb3s_own_step_for_step(run):
    keywords = {"tokenizer": run, "reward": "guider + discriminator", "prompts": ["", "two", "a sad"], "max_length": 7}
    native, singles = TextVecEnv(gym.make_vec(ID, 4, **keywords)), make_vec_env(ID, 4, env_kwargs=keywords)
    native.seed(5), singles.seed(5)
    np.testing.assert_equal(native.reset(), singles.reset())
    rng, endings = np.random.default_rng(0), 0
    for _ in range(20):
        actions = rng.integers(12, size=4)
        (*ours, our_infos), (*theirs, their_infos) = native.step(actions), singles.step(actions)
        assert_close(ours, theirs, atol=1e-4, rtol=0)
        for a, b in zip(our_infos, their_infos, strict=True):
            assert a.keys() == b.keys()
            if "text" in a:
                endings += 1
                assert (a["text"], a["length"], a["episode"]["l"]) == (b["text"], b["length"], b["episode"]["l"])
                assert a["episode"]["r"] == pytest.approx(b["episode"]["r"], abs=1e-4)
                assert a["reward_terms"] == pytest.approx(b["reward_terms"], abs=1e-4)
                np.testing.assert_equal(a["terminal_observation"], b["terminal_observation"])
    assert endings > 10


@pytest.mark.parametrize(("algorithm", "policy", "settings"), ALGORITHMS)
def test_each_algorithm_starts_from_our_weights_trains_them_and_the_discriminator_and_reloads(
    run, corpus, tmp_path, algorithm, policy, settings
):
    reward = Discriminator(run, data=corpus)
    envs = gym.make_vec(ID, 8, tokenizer=run, reward=reward)
    model = algorithm(policy, TextVecEnv(envs), policy_kwargs={"start": run.path}, seed=0, **settings)
    prefixes = [" ".join(text.split()[: index % 7]) for index, text in enumerate(corpus.train[:150])]
    observations = Episodes.from_prompts(run.vocabulary, prefixes, run.max_length).ids.numpy()
    ours = Reinforce(envs, run).predict(observations, deterministic=True)[0]
    np.testing.assert_equal(model.predict(observations, deterministic=True)[0], ours)

    updates = int(reward.network.updates)
    model.learn(400, [UpdateRewards(8)] + [KlAnchor(run)] * (algorithm is not DQN))
    assert reward.network.updates > updates
    trained = next(value for key, value in model.policy.state_dict().items() if key.endswith("policy.output.weight"))
    assert trained.isfinite().all()
    assert not torch.equal(trained.cpu(), run.policy().output.weight)

    model.save(tmp_path / "model")
    expected = model.predict(observations, deterministic=True)[0]
    np.testing.assert_equal(algorithm.load(tmp_path / "model").predict(observations, deterministic=True)[0], expected)


@pytest.mark.parametrize(
    ("kind", "prompts"), [("guided", ["", "two"]), ("gpt2", None), ("gpt2", ["a", "two sad"]), ("t5", ["a", "two sad"])]
)
def test_a_rollout_reads_each_token_once_and_gives_what_reading_whole_prefixes_gives(run, models, kind, prompts):
    class Compare(BaseCallback):
        def _on_step(self):
            twin.load_state_dict(self.model.policy.state_dict())
            whole = twin.evaluate_actions(self.locals["obs_tensor"], torch.as_tensor(self.locals["actions"]))[1]
            assert_close(self.locals["log_probs"], whole.detach(), atol=1e-4, rtol=0)
            return True

    start = models.get(kind, run)
    envs = gym.make_vec(ID, 3, tokenizer=start, prompts=prompts, max_length=12, reward="length(3)")
    model = A2C(TextPolicy, TextVecEnv(envs), 0.01, policy_kwargs={"start": start}, seed=0, device="cpu")
    twin = TextPolicy(model.observation_space, model.action_space, model.lr_schedule, start=start)
    with patch.object(Actor, "_prefill", autospec=True, side_effect=Actor._prefill) as prefill:
        reads = prefill.call_args_list
        model.learn(3 * 15, Compare())
    episodes = len(model.ep_info_buffer)
    assert 3 * 3 <= sum(len(call.args[1]) for call in reads) <= 3 * 3 + episodes  # Once an update, and once an episode.


@pytest.mark.parametrize("lora", [None, 2])
def test_ppo_trains_a_hugging_face_model_and_reloads_it(models, tmp_path, lora):
    start = load_policy(models["gpt2"], lora=lora) if lora else models["gpt2"]
    env = TextVecEnv(gym.make_vec(ID, 4, tokenizer=models["gpt2"], prompts=["a", "two"], max_length=6))
    model = PPO(TextPolicy, env, 0.05, n_steps=16, n_epochs=1, policy_kwargs={"start": start}, seed=0)
    observations = env.reset()
    before = model.predict(observations, deterministic=True)[0]
    model.learn(128, KlAnchor(start)).save(tmp_path / "model")
    after = model.predict(observations, deterministic=True)[0]
    assert (after != before).any()
    np.testing.assert_equal(PPO.load(tmp_path / "model").predict(observations, deterministic=True)[0], after)
    np.testing.assert_equal(
        Reinforce(env.envs, trained_policy(model)).predict(observations, deterministic=True)[0], after
    )


def test_the_anchor_charges_each_token_its_log_ratio_to_the_reference(run):
    class Rollout(BaseCallback):
        def _on_step(self):
            return True

        def _on_rollout_end(self):
            buffer = self.model.rollout_buffer
            self.parts = [torch.tensor(part).flatten(0, 1) for part in (buffer.observations, buffer.actions)]
            self.rewards, self.log_probs = buffer.rewards.flatten(), buffer.log_probs.flatten()

    reference = run.policy()
    reference.bias.data += torch.randn_like(reference.bias)
    env = TextVecEnv(gym.make_vec(ID, 3, tokenizer=run, reward=lambda texts: [0] * len(texts)))
    model, seen = A2C(TextPolicy, env, n_steps=30, policy_kwargs={"start": run}, device="cpu"), Rollout()
    model.learn(90, [KlAnchor(reference, kl=0.5), seen])
    for ids, action, reward, log_prob in zip(*seen.parts, seen.rewards, seen.log_probs, strict=True):
        hidden, _ = reference(reference.inputs(ids[ids != 0][None]), reference.start(0 * reference.prior(1)))
        expected = -0.5 * (log_prob - reference.logits(hidden[:, -1]).log_softmax(-1)[0, int(action)].item())
        assert reward == pytest.approx(expected, abs=1e-4)


def test_the_anchor_refuses_dqn(run):
    model = DQN(TextQPolicy, gym.make(ID, tokenizer=run), buffer_size=10, policy_kwargs={"start": run})
    with pytest.raises(InputError, match="on-policy"):
        model.learn(1, KlAnchor(run))


def test_what_ppo_trained_writes_as_it_acts(run):
    env = TextVecEnv(gym.make_vec(ID, 4, tokenizer=run, reward="length(3)"))
    model = PPO(TextPolicy, env, 0.01, n_steps=16, policy_kwargs={"start": run}, seed=0).learn(128)
    observations, done = env.reset(), [False]
    while not done[0]:
        observations, _, done, infos = env.step(model.predict(observations, deterministic=True)[0])
    assert Reinforce(env.envs, trained_policy(model)).generate(temperature=0) == [infos[0]["text"]]
    with pytest.raises(InputError, match="predict"):
        trained_policy(PPO("MlpPolicy", env, n_steps=16))
    with pytest.raises(InputError, match="policy_kwargs"):
        PPO(TextPolicy, env)


@pytest.mark.parametrize(("algorithm", "settings"), [(PPO, {"batch_size": 128, "n_epochs": 2}), (A2C, {})])
def test_an_sb3_agent_raises_a_reward(run, algorithm, settings):
    def in_the_garden(texts):
        return [float("garden" in text) for text in texts]

    def share():
        return np.mean(in_the_garden(Reinforce(env.envs, trained_policy(model)).generate(300, seed=0)))

    env = TextVecEnv(gym.make_vec(ID, 16, tokenizer=run, reward=in_the_garden))
    model = algorithm(TextPolicy, env, 1e-3, n_steps=16, gamma=1, policy_kwargs={"start": run}, seed=0, **settings)
    before = share()
    model.learn(5000)
    assert share() > before + 0.25
