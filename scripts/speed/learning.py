"""Speed comparisons for sampling and training. The networks have random weights, and the texts random words."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from textenv.agents import GuiderMPC, MleSettings, Reinforce
from textenv.agents.agent import Agent
from textenv.agents.benchmark.contestants import CONTESTANTS, Entry
from textenv.agents.recipes.mle import Pretrainer
from textenv.agents.recipes.supervised import Batches
from textenv.backend.precision import Precision
from textenv.episodes import Episodes
from textenv.networks import SentenceClassifier
from textenv.plugins import Reward
from textenv.policies import GuidedPolicy, LstmPolicy
from textenv.rewards import Discriminator, GuiderMatching, Keywords, Length
from textenv.scripts.speed.plain import PlainLstm, PlainMle, PlainReinforce, plain_controller
from textenv.scripts.speed.races import Conditions, Race
from textenv.tokenization.vocabulary import WordVocabulary

_WIDTH, _WORDS, _LENGTH, _DROPOUT = 256, 5000, 20, 0.3


def policy_of(device: torch.device, words: int = _WORDS, *, guided: bool = False) -> LstmPolicy:
    """Build a policy that never samples the end token, so that nothing is gained by dropping finished rows."""
    vocabulary = WordVocabulary([f"w{index}" for index in range(words - 3)])
    policy = (GuidedPolicy if guided else LstmPolicy)(vocabulary, _WIDTH, _DROPOUT).to(device).eval()
    policy.bias.data[vocabulary.eos_id] = -30
    policy.graphs, policy.precision = True, "float32"
    return policy


def adversarial_reward(policy: LstmPolicy) -> Reward:
    """Build the reward `guider + discriminator`, calibrating the policy's guider."""
    texts = _texts(64)
    real, classifier = Episodes.from_texts(policy.vocabulary, texts), SentenceClassifier(policy.vocabulary)
    policy.calibrate(real, real)
    classifier.updates += 1
    return GuiderMatching(policy) + Discriminator(classifier.to(policy.device), data=texts)


def _texts(count: int) -> list[str]:
    """Make random texts of about the lengths of captions."""
    rng = np.random.default_rng(0)
    lengths = (7 + rng.geometric(0.25, count)).clip(max=_LENGTH - 1).tolist()
    return [" ".join(f"w{index}" for index in rng.integers(_WORDS - 3, size=(length,))) for length in lengths]


def _operations(policy: LstmPolicy) -> int:
    """Count the FLOPs of one token's forward pass: two for each weight of the layers that every token goes through."""
    layers = [policy.embedding, policy.decoder, policy.output]
    if isinstance(policy, GuidedPolicy):
        layers += [policy.guider.encoder.convolution, policy.guider.recurrence, policy.guider.head, policy.gate]
    return 2 * sum(weight.numel() for layer in layers for weight in layer.parameters() if weight.ndim > 1)


def _envs(policy: LstmPolicy, count: int, length: int, reward: Reward) -> Any:
    keywords: Any = {"tokenizer": policy.vocabulary, "reward": reward, "max_length": length, "device": policy.device}
    return gym.make_vec("textenv/Generate-v0", count, **keywords)


def _tokens(agent: Any) -> Callable[[], int]:
    def learn() -> int:
        before = agent.num_timesteps
        agent.learn(1)
        return agent.num_timesteps - before

    return learn


def _decoded(policy: LstmPolicy, ids: torch.Tensor) -> list[str]:
    return policy.vocabulary.decode_all(ids.numpy(force=True))


def _peer_name(guided: bool) -> str:
    return "plain loop, unguided" if guided else "plain loop"


def sampling(words: int, length: int, texts: int, guided: bool, conditions: Conditions) -> Race:
    """Both sides end with strings."""
    policy, plain = policy_of(conditions.device, words, guided=guided), PlainLstm(words, _WIDTH, 0, conditions.device)
    agent, repeats = Agent(policy, length, 0, conditions.device), max(1, 2000 // (texts * length))

    def ours() -> int:
        return sum(len(agent.generate(texts)) * length for _ in range(repeats))

    def peer() -> int:
        return sum(len(_decoded(policy, plain.sample(texts, length)[0])) * length for _ in range(repeats))

    return Race("tokens", ours, _peer_name(guided), peer, _operations(policy))


def mle_epoch(guided: bool, conditions: Conditions) -> Race:
    """Both sides take the same batches, of sentences of like length."""
    policy, settings = policy_of(conditions.device, guided=guided), MleSettings()
    real = Episodes.from_texts(policy.vocabulary, _texts(16 * settings.batch_size))
    trainer, tokens = Pretrainer(policy, real, settings, 0), int(real.lengths.sum())
    plain = PlainMle(PlainLstm(_WORDS, _WIDTH, _DROPOUT, conditions.device))
    batches = Batches(real.lengths, settings.batch_size, 0)

    def ours() -> int:
        for step in range(batches.per_epoch):
            trainer.update(step)
        return tokens

    def peer() -> int:
        for step in range(batches.per_epoch):
            plain.update(real[batches[step][0]].trimmed().ids.to(conditions.device))
        return tokens

    return Race("tokens", ours, _peer_name(guided), peer, 3 * _operations(policy))


def update(words: int, length: int, episodes: int, conditions: Conditions) -> Race:
    """The minimum FLOPs are five passes (sampling, KL penalty, gradient), minus the frozen embedding's gradient."""
    policy, repeats = policy_of(conditions.device, words), max(1, 500 // (episodes * length))
    agent = Reinforce(_envs(policy, episodes, length, Length(5)), policy, batch_size=episodes, device=conditions.device)
    learn, plain = (
        _tokens(agent),
        PlainReinforce(PlainLstm(words, _WIDTH, 0, conditions.device), agent.settings.kl or 0.0),
    )

    def ours() -> int:
        return sum(learn() for _ in range(repeats))

    def peer() -> int:
        return sum(plain.update(episodes, length) for _ in range(repeats))

    return Race("tokens", ours, "plain loop", peer, 5 * _operations(policy) - 2 * words * _WIDTH)


def against_sb3(name: str, conditions: Conditions) -> Race:
    """Both have the same network, env and KL penalty, as in `textenv benchmark`."""

    def learner(agent: str) -> Callable[[], int]:
        policy = policy_of(conditions.device)
        entry = Entry(_envs(policy, 64, _LENGTH, Length(5)), policy, 0, 0.6, 1e-4, str(conditions.device))
        return _tokens(CONTESTANTS[agent](entry))

    return Race("tokens", learner("reinforce"), f"SB3's {name.upper()}", learner(name))


def controller(conditions: Conditions) -> Race:
    """Both run the policy 8 times for each token that they keep."""
    policy = policy_of(conditions.device, guided=True)
    adversarial_reward(policy)
    plain, reward = Agent(policy, _LENGTH, 0, conditions.device), GuiderMatching(policy)
    planner, start = GuiderMPC(plain, reward=reward), Episodes.from_prompts(policy.vocabulary, [""] * 64 * 8, _LENGTH)

    def best_of_8() -> float:
        return len(reward.score(plain.write(start, 1.0)).total) / 8

    return Race("texts", lambda: len(planner.generate(64)), "best of 8", best_of_8, 8 * _LENGTH * _operations(policy))


def eager_controller(conditions: Conditions) -> Race:
    policy = policy_of(conditions.device, guided=True)
    adversarial_reward(policy)
    planner = GuiderMPC(Agent(policy, _LENGTH, 0, conditions.device))
    peer = partial(plain_controller, policy, 64, _LENGTH)
    return Race("texts", lambda: len(planner.generate(64)), "plain loop", lambda: len(_decoded(policy, peer())))


def tenfold_particles(conditions: Conditions) -> Race:
    """A ratio above 0.83 is under 12 times the time."""
    policy = policy_of(conditions.device, guided=True)
    adversarial_reward(policy)

    def search(particles: int) -> Callable[[], int]:
        planner = GuiderMPC(Agent(policy, _LENGTH, 0, conditions.device), particles=particles)
        return lambda: particles * len(planner.generate(16))

    return Race("particles", search(80), "a tenth of it", search(8))


def masked_sampling(conditions: Conditions) -> Race:
    """Each text must have three given words."""
    free, held = (Agent(policy_of(conditions.device), _LENGTH, 0, conditions.device) for _ in range(2))
    held.constraints = [Keywords(["w1", "w2", "w3"], required=True)]
    return Race("texts", lambda: len(held.generate(1024)), "no constraint", lambda: len(free.generate(1024)))


def lower_precision(conditions: Conditions) -> Race:
    def learner(precision: Precision) -> Callable[[], int]:
        policy = policy_of(conditions.device)
        return _tokens(
            Reinforce(_envs(policy, 256, _LENGTH, Length(5)), policy, device=policy.device, precision=precision)
        )

    return Race("tokens", learner("auto"), "float32", learner("float32"))


def tenfold(length: int, episodes: int, conditions: Conditions) -> Race:
    """An update against one of 100 episodes of 20 tokens. A ratio above 0.83 is under 12 times the time."""
    policies = policy_of(conditions.device), policy_of(conditions.device)
    envs = _envs(policies[0], episodes, length, Length(5)), _envs(policies[1], 100, _LENGTH, Length(5))
    large, small = (_tokens(Reinforce(*pair, device=conditions.device)) for pair in zip(envs, policies, strict=True))
    return Race("tokens", large, "a tenth of it", small)


RACES: dict[str, Callable[[Conditions], Race]] = {
    "Sampling: 5,000 words, 20 long, 4,096 texts": partial(sampling, _WORDS, _LENGTH, 4096, False),
    "Sampling, guided": partial(sampling, _WORDS, _LENGTH, 4096, True),
    "Sampling: 1,000 words, 16 long, 1 text": partial(sampling, 1000, 16, 1, False),
    "Sampling: 50,000 words, 256 long, 16 texts": partial(sampling, 50_000, 256, 16, False),
    "Sampling, under a hard constraint": masked_sampling,
    "MLE epoch": partial(mle_epoch, False),
    "MLE epoch, guided": partial(mle_epoch, True),
    "Update: 5,000 words, 20 long, 256 episodes": partial(update, _WORDS, _LENGTH, 256),
    "Update: 1,000 words, 16 long, 1 episode": partial(update, 1000, 16, 1),
    "Update: 1,000 words, 16 long, 4,096 episodes": partial(update, 1000, 16, 4096),
    "Update: 50,000 words, 256 long, 32 episodes": partial(update, 50_000, 256, 32),
    "Update: the default precision": lower_precision,
    "Update: ten times the batch": partial(tenfold, _LENGTH, 1000),
    "Update: ten times the length": partial(tenfold, 10 * _LENGTH, 100),
    "Reinforce against A2C": partial(against_sb3, "a2c"),
    "Reinforce against PPO": partial(against_sb3, "ppo"),
    "Controller: 8 particles": eager_controller,
    "Controller, against best-of-N": controller,
    "Controller: ten times the particles": tenfold_particles,
}
