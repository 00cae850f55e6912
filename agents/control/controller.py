"""Model-predictive control: plan a few tokens ahead, commit to the best, and plan again."""

import math
from dataclasses import asdict
from functools import partial
from typing import Any, Self

import torch

from textenv.agents.actor import PlanningActor
from textenv.agents.agent import Agent, initial_policy, with_overrides
from textenv.agents.control.scoring import Scorer
from textenv.agents.control.search import Search
from textenv.agents.control.settings import MpcSettings
from textenv.agents.reinforce.advantages import discounted
from textenv.agents.rollouts import Collector
from textenv.backend import distributed
from textenv.backend.linear import cached_weights
from textenv.backend.optimization import optimizer_step
from textenv.backend.seeding import derive_seed, seed_or_random, seeded
from textenv.data.files import PathArgument
from textenv.envs.wrappers import AnyEnv, effective_reward, tasks_of
from textenv.episodes import Episodes
from textenv.errors import InputError, require
from textenv.networks import PrefixValue
from textenv.plugins import Reward, RewardLike, as_reward
from textenv.policies import Policy
from textenv.policies.decoding import in_batches
from textenv.rewards import GuiderMatching
from textenv.runs import Run, RunLike
from textenv.runs.loading import run_of
from textenv.tasks import task_for


class GuiderMPC(Agent):
    """Steers any of our policies towards a reward, without changing its weights.

    It keeps several partial texts for each output. Terminal plug-ins count through the value that `learn` fits or,
    until then, by scoring each continuation: as it stands if they can score prefixes, and else rolled to its end.

    Args:
        policy: An agent, a policy, a run folder or a Hugging Face model.
        env: Where the reward comes from, and where `learn` plays. The default is the agent's.
        reward: What to steer by. The default is the env's reward or, with no env, the guider's feature matching.
        settings: How to search. Any field can also be given as a keyword.
        seed: Makes learning and sampling repeat.
        device: The default is the agent's, or else CUDA when there is one.

    Attributes:
        value: The learned value of a prefix, once there is one.
        num_timesteps: Tokens that it has learned from.
    """

    rewriting_temperature = 0.7

    def __init__(
        self,
        policy: Any,
        env: AnyEnv | None = None,
        *,
        reward: RewardLike | str | None = None,
        settings: MpcSettings | None = None,
        seed: int | None = None,
        device: str | torch.device | None = None,
        **overrides: Any,
    ) -> None:
        agent, run = policy if isinstance(policy, Agent) else None, run_of(policy)
        self.run = agent.run if agent else run
        self.env = env if env is not None or agent is None else agent.env
        task = None if self.env is None else tasks_of(self.env)[0]
        if (limits := task or agent or run) is None:
            raise InputError("A bare policy has no max_length. Pass an env too, or an agent or a run instead.")
        network = agent.policy if agent else initial_policy(policy, task, 0)
        self.settings = with_overrides(settings or MpcSettings(), overrides)
        if isinstance(reward, str):
            reward = (task or task_for(network.goal, tokenizer=self.run or network.vocabulary)).make_reward(reward)
        require(reward is not None or task or not network.goal, "To steer a rewrite, give an env or a reward.")
        self.reward = as_reward(reward) if reward is not None else self._default_reward(network)
        self.value: PrefixValue | None = None
        self._optimizer: torch.optim.Optimizer | None = None
        self.num_timesteps = 0
        seed = seed_or_random(seed if seed is not None or agent is None else agent.seed)
        super().__init__(network, limits.max_length, seed, device or (agent.device if agent else "auto"))
        if agent and env is None:
            self.constraints = agent.constraints

    def _default_reward(self, policy: Policy) -> Reward:
        if self.env is not None:
            return effective_reward(self.env)
        return GuiderMatching(self.run if self.run and self.run.has("guider") else policy)

    def forget(self) -> None:
        self._actor = PlanningActor(self.policy, self.write)

    @cached_weights()
    def write(
        self, start: Episodes, temperature: float, generator: torch.Generator | None = None, top_p: float = 1.0
    ) -> Episodes:
        require(0 <= temperature < math.inf, f"The temperature is 0 or more, not {temperature}.")
        self.policy.check_episodes(start)
        search = Search(self.policy, Scorer(self.reward, self.constraints, self.value), self.settings)
        finish = partial(search, temperature=temperature, top_p=top_p, generator=generator or self._generator)
        return in_batches(finish, start, max(1, self.policy.episodes_per_batch // search.rows_per_output), self.device)

    def learn(self, total_timesteps: int) -> Self:
        """Fit the value of a prefix to this many more tokens of the policy's own episodes, by squared error.

        The value is all that is still to be paid. Planning then stops at the horizon, and yet looks past it.
        """
        if self.env is None:
            raise InputError("Learning needs an env: GuiderMPC(policy, env).")
        collector = Collector(self.env)
        end = self.num_timesteps + total_timesteps
        while self.num_timesteps < end:
            with seeded(self.seed, "value", self.num_timesteps):
                seed = derive_seed(self.seed, self.num_timesteps)
                _, episodes, _ = collector.sample(self.policy, collector.batch_size(128), seed)
                self._fit(episodes.trimmed())
            self.num_timesteps += sum(distributed.gathered(int(episodes.written.sum())))
        self.forget()
        return self

    def _fit(self, episodes: Episodes) -> None:
        paid = self.reward.score(episodes).step_rewards
        to_come, unfinished = discounted(paid, 1) - paid, episodes.written & ~episodes.last
        if self.value is None:
            self.value = PrefixValue(self.policy.vocabulary, rewrites=bool(self.policy.goal)).to(self.device)
            self.value.head.bias.data[:] = to_come[:, 0].mean()
        self._optimizer = self._optimizer or torch.optim.Adam(self.value.parameters(), 1e-2, fused=True)
        estimates, _ = self.value(episodes.ids, self.value.start(episodes))
        optimizer_step(self._optimizer, ((estimates - to_come) * unfinished).square().mean(), max_norm=1.0)

    def save(self, path: PathArgument, *, overwrite: bool = False) -> None:
        """Write the policy, the settings and any learned value to a run folder. Of the reward, only the name is."""
        state = {"mpc": {"settings": asdict(self.settings), "tokens": self.num_timesteps, "reward": repr(self.reward)}}
        self._save(path, state, overwrite, **{"value": self.value} if self.value else {})

    @classmethod
    def load(cls, path: RunLike, env: AnyEnv | None = None, **keywords: Any) -> Self:
        """The controller that `save` wrote. Give it the env, or the `reward`, that it had."""
        run = Run(path)
        state = run.state().get("mpc", {"settings": asdict(MpcSettings()), "tokens": 0})
        settings = MpcSettings(**{"particles": 1} | state["settings"])  # Version 0.3 kept one text.
        agent = cls(run, env, settings=keywords.pop("settings", settings), **keywords)
        agent.num_timesteps = state["tokens"]
        if run.has("value"):
            require(env is not None or "reward" in keywords, f"The value in {path} needs the env or reward it is of.")
            agent.value = run.value().to(agent.device)
        return agent
