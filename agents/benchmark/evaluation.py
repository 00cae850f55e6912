"""Evaluating any agent in the same way: by stepping an env with its `predict`."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from textenv.agents.actor import Actor
from textenv.agents.benchmark.contestants import Contestant
from textenv.agents.reinforce import Reinforce
from textenv.envs.wrappers import action_masks, running_episodes, tasks_of
from textenv.episodes import Episodes
from textenv.metrics import self_bleu
from textenv.plugins import Reward
from textenv.policies import Policy
from textenv.tokenization.vocabulary import split_words

MEASURE = "measure/"
"""What the name of a second measure's metric begins with."""
_SAMPLES = 10


@torch.no_grad()
def evaluate_agent(
    agent: Contestant,
    envs: VectorEnv,
    count: int,
    seed: int,
    start: Policy | None = None,
    measures: Mapping[str, Reward] | None = None,
) -> dict[str, Any]:
    """The mean metrics of `count` episodes, and the first texts as `samples`. `kl`, if it is known, is from `start`."""
    episodes, returns, own = _play(agent, envs, count, seed)
    texts, metrics = list(map(split_words, episodes.completions)), {"return": fmean(returns)}
    if own is not None:
        metrics["return"] += tasks_of(envs)[0].reward.total_log_prob_weight * fmean(own)
    if own is not None and start is not None:
        parts = episodes.to(start.device).batches(envs.num_envs)
        reference = torch.cat([start.log_probs(part, 0 * start.prior(len(part))).sum(1) for part in parts])
        metrics["kl"] = fmean(own) - reference.mean().item()
    for name, measure in (measures or {}).items():
        scores = measure.score(episodes)
        metrics[MEASURE + name] = scores.total[scores.scored].mean().item()
    metrics |= {"self_bleu": self_bleu(texts), "length": fmean(map(len, texts))}
    return {**metrics, "samples": episodes[:_SAMPLES].texts}


def log_probs_of(agent: Contestant) -> Callable[[Any, np.ndarray, VectorEnv], np.ndarray] | None:
    """The agent's `log_probs`, as `Contestant` describes it, or None if it does not know its own."""
    if isinstance(agent, Reinforce):
        return partial(_policy_log_probs, Actor(agent.policy))
    return getattr(agent, "log_probs", None)


def _policy_log_probs(actor: Actor, observations: Any, actions: np.ndarray, envs: VectorEnv) -> np.ndarray:
    tokens, allowed = (torch.as_tensor(each, device=actor.policy.device) for each in (actions, action_masks(envs)))
    return actor.log_probs(observations, tokens, allowed).numpy(force=True)


def _play(agent: Contestant, envs: VectorEnv, count: int, seed: int) -> tuple[Episodes, np.ndarray, np.ndarray | None]:
    """The episodes, their returns and the agent's log-probabilities of them.

    Episode i is played by env i mod `num_envs`, so that short episodes neither count for more nor come first.
    """
    places, log_probs = np.arange(envs.num_envs), log_probs_of(agent)
    returns, own, finished, order = np.zeros(count), np.zeros(count), [], []
    (observations, _), state, done = envs.reset(seed=seed), None, np.ones(envs.num_envs, dtype=bool)
    context = {"env": envs} if "env" in inspect.signature(agent.predict).parameters else {}
    while (counted := places < count).any():
        actions, state = agent.predict(observations, state=state, episode_start=done, **context)
        if log_probs:
            own[places[counted]] += log_probs(observations, actions, envs)[counted]
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        returns[places[counted]] += rewards[counted]
        if (done := terminated | truncated).any():
            if len(rows := np.flatnonzero(done & counted)):
                finished.append(running_episodes(envs)[torch.from_numpy(rows)])
                order += places[rows].tolist()
            places += envs.num_envs * done
            observations, _ = envs.reset(options={"reset_mask": done})
    return Episodes.join(finished)[torch.tensor(order).argsort()], returns, own if log_probs else None
