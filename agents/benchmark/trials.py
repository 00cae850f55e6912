"""Running a benchmark's trials."""

import inspect
import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from textenv.agents.agent import initial_policy
from textenv.agents.benchmark.contestants import UNTRAINED, UNTUNED, Contestant, Entry, contestant
from textenv.agents.benchmark.fingerprints import data_files, fingerprint
from textenv.agents.reinforce.settings import DEFAULT_KL
from textenv.backend.seeding import seeded
from textenv.envs.wrappers import tasks_of
from textenv.errors import InputError, require
from textenv.metrics import self_bleu
from textenv.plugins.expression import reward_files
from textenv.runs import Run
from textenv.runs.run import LOCK_FILE, locked, replace_file
from textenv.tokenization.vocabulary import split_words

_SHARES_OF_BUDGET = (0.05, 0.1, 0.2, 0.5, 1.0)
_TUNING_SEED, _EVALUATION_SEED = 1000, 2000
_DEFAULT_TOKENS, _TOKENS_PER_CALL, _EVALUATION_ENVS = 100_000, 256, 128
_RESULTS = ("results.json", "results.csv", "curves.png")


@dataclass(frozen=True)
class Trial:
    """One agent on one reward with one seed.

    `curve` has a point for each evaluation: the `tokens` and `seconds` of training before it, and the mean `return`,
    `self_bleu` and `length` of its episodes. A `tuning` trial only chooses a learning rate. `fingerprint` identifies
    the content of the user's files for its agent, reward, env and data.
    """

    agent: str
    reward: str
    seed: int
    learning_rate: float
    tuning: bool
    curve: list[dict[str, float]]
    fingerprint: str = ""


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """Train agents from the same weights under one budget, and evaluate them all in the same way."""

    out: Path = Path("runs/benchmark")
    """The folder for the results. Trials that are in it already are not run again, unless a file of theirs changed."""
    env: str = "textenv/Generate-v0"
    """A registered id. MODULE:ID imports the module first."""
    agents: str = "reinforce,ppo,a2c"
    """Any of reinforce, mpc, ppo, a2c, dqn, maskable-ppo, recurrent-ppo and FILE.py:NAME, with commas between."""
    rewards: tuple[str, ...] = ()
    """Reward expressions. The default is the env's own."""
    seeds: int = 3
    """Trials of each agent on each reward."""
    run: Path | None = None
    """The run whose pre-trained policy every agent starts from. The default is a new network."""
    data: str | None = None
    """The env's data. The default is the run's, or the env's own."""
    tokens: int | None = None
    """The budget of a trial, in tokens. With no budget it is 100,000."""
    seconds: float | None = None
    """The budget of a trial in seconds instead. Evaluation is not counted."""
    learning_rates: tuple[float, ...] = (3e-4,)
    """With several, every agent tries each on a separate tuning seed and keeps the best."""
    kl: float = DEFAULT_KL
    """The weight of the KL penalty, for every agent that can have one."""
    num_envs: int = 64
    """Episodes that each agent trains on at a time."""
    episodes: int = 512
    """Episodes in an evaluation."""
    device: str = "auto"
    """'auto' is CUDA when there is one."""

    def __post_init__(self) -> None:
        require(self.tokens is None or self.seconds is None, "Give a budget in tokens or in seconds, not both.")
        budgets = [budget for budget in (self.tokens, self.seconds) if budget is not None]
        require(min([self.seeds, *budgets]) > 0 and self.learning_rates, "A benchmark needs a seed and a budget.")
        require(self.episodes >= 2, "An evaluation needs two episodes or more.")

    def trials(self, notify: Callable[[str], None] = lambda message: None) -> list[Trial]:
        """Run whichever trials `out` does not hold yet, and return all that this benchmark asks for."""
        agents = list(dict.fromkeys([*UNTRAINED, *(name.strip() for name in self.agents.split(","))]))
        makers = {name: contestant(name) for name in agents}
        rewards = self.rewards or ("",)
        for reward in rewards:
            self._envs(reward, 1)
        taken = "" if (self.out / "trials.json").exists() else ", ".join(n for n in _RESULTS if (self.out / n).exists())
        require(not taken, f"{self.out} is not a benchmark, and already holds {taken}. Choose another --out.")
        with locked(self.out):
            return self._run_trials(makers, rewards, notify)

    def _run_trials(
        self, makers: dict[str, Callable[[Entry], Contestant]], rewards: tuple[str, ...], notify: Callable[[str], None]
    ) -> list[Trial]:
        done, contents = self._saved(), {pair: self._fingerprint(*pair) for pair in product(makers, rewards)}
        if any(key[:2] in contents and key[4] != contents[key[:2]] for key in done):
            notify("Saved trials that used other versions of the agent, reward, env or data files are left out.")

        def trial(agent: str, reward: str, seed: int, rate: float) -> Trial:
            key = (agent, reward, seed, rate, content := contents[agent, reward])
            if key not in done:
                curve = list(self._curve(makers[agent], agent not in UNTRAINED, reward, seed, rate))
                require(
                    self._fingerprint(agent, reward) == content,
                    "An agent, reward, env or data file was edited while the benchmark ran. Run it again.",
                )
                done[key] = Trial(agent, reward, seed, rate, seed == _TUNING_SEED, curve, content)
                self._save(list(done.values()))
                notify(f"{agent}, {reward or self.env}, seed {seed}, rate {rate:g}: return {curve[-1]['return']:.3f}")
            return done[key]

        trials = []
        for reward, agent in product(rewards, makers):
            rate = self.learning_rates[0]
            if len(self.learning_rates) > 1 and agent not in UNTUNED:
                tuning = [trial(agent, reward, _TUNING_SEED, rate) for rate in self.learning_rates]
                rate = max(tuning, key=lambda each: each.curve[-1]["return"]).learning_rate
                trials += tuning
            trials += [trial(agent, reward, seed, rate) for seed in range(self.seeds)]
        return trials

    def _curve(
        self, make: Callable[[Entry], Contestant], trained: bool, reward: str, seed: int, rate: float
    ) -> Iterator[dict[str, float]]:
        """Train one agent, yielding its evaluations. These use separate envs, whose learned rewards never update."""
        envs, eval_envs = self._envs(reward, self.num_envs), self._envs(reward, min(self.episodes, _EVALUATION_ENVS))
        with seeded(seed):
            run = self.run and Run(self.run)
            weights = "pretrained" if run and run.has("pretrained") else "policy"
            policy = run.policy(weights) if run else initial_policy(None, tasks_of(envs)[0], seed).eval()
        policy.latent_scale = 0.0  # SB3 cannot store a latent, so no agent samples one.
        policy.precision = "float32"  # SB3 runs only in float32.
        agent, seconds = make(Entry(envs, policy, seed, self.kl if run else 0.0, rate, self.device)), 0.0
        budget = self.seconds or self.tokens or _DEFAULT_TOKENS
        for share in (_SHARES_OF_BUDGET if seed != _TUNING_SEED else (1.0,)) if trained else (0.0,):
            while (seconds if self.seconds else agent.num_timesteps) < share * budget:
                began, before = time.perf_counter(), agent.num_timesteps
                agent.learn(_TOKENS_PER_CALL)
                seconds += time.perf_counter() - began
                require(agent.num_timesteps > before, "An agent's num_timesteps must grow with every call of `learn`.")
            metrics = evaluate_agent(agent, eval_envs, self.episodes, _EVALUATION_SEED + seed)
            yield {"tokens": int(agent.num_timesteps), "seconds": seconds, **metrics}

    def _envs(self, reward: str, count: int) -> VectorEnv:
        data = self.data or (self.run and Run(self.run).source)
        keywords: dict[str, Any] = {"tokenizer": self.run, "data": data, "reward": reward, "device": self.device}
        try:
            return gymnasium.make_vec(self.env, count, **{name: value for name, value in keywords.items() if value})
        except (gymnasium.error.Error, ModuleNotFoundError) as error:
            raise InputError(f"Cannot make the env {self.env}: {error}") from error

    def _fingerprint(self, agent: str, reward: str) -> str:
        data = self.data or (self.run and Run(self.run).source) or ""
        module = sys.modules.get(self.env.rpartition(":")[0])
        code = [agent.rpartition(":")[0], getattr(module, "__file__", None)]
        files = [*(Path(name).expanduser() for name in code if name), *reward_files(reward), *data_files(data)]
        return fingerprint(file for file in files if file.name not in ("trials.json", LOCK_FILE, *_RESULTS))

    def _conditions(self) -> dict[str, Any]:
        """What must be the same for two trials to be compared."""
        free = ("out", "agents", "rewards", "seeds", "learning_rates")
        conditions = {name: value for name, value in asdict(self).items() if name not in free}
        return conditions | {"run": self.run and Run(self.run).checksum()}

    def _saved(self) -> dict[tuple[str, str, int, float, str], Trial]:
        if not (self.out / "trials.json").exists():
            return {}
        saved = json.loads((self.out / "trials.json").read_bytes())
        changed = ", ".join(
            name for name, value in self._conditions().items() if saved["conditions"].get(name) != value
        )
        require(not changed, f"{self.out} holds a benchmark with another {changed}. Choose another --out.")
        trials = (Trial(**trial) for trial in saved["trials"])
        return {(t.agent, t.reward, t.seed, t.learning_rate, t.fingerprint): t for t in trials}

    def _save(self, trials: list[Trial]) -> None:
        content = json.dumps({"conditions": self._conditions(), "trials": list(map(asdict, trials))}, indent=1)
        replace_file(self.out / "trials.json", lambda file: file.write_text(content))


def evaluate_agent(agent: Contestant, envs: VectorEnv, episodes: int, seed: int) -> dict[str, float]:
    """Step `envs` with `predict`. Each env gives the same number of episodes, so short ones are not favoured."""
    wanted = np.full(envs.num_envs, episodes // envs.num_envs) + (np.arange(envs.num_envs) < episodes % envs.num_envs)
    running, returns, texts = np.zeros(envs.num_envs), [], []
    (observations, _), state, done = envs.reset(seed=seed), None, np.ones(envs.num_envs, dtype=bool)
    context = {"env": envs} if "env" in inspect.signature(agent.predict).parameters else {}
    while wanted.any():
        actions, state = agent.predict(observations, state=state, episode_start=done, **context)
        observations, rewards, terminated, truncated, info = envs.step(actions)
        running += rewards
        if (done := terminated | truncated).any():
            counted = done & (wanted > 0)
            returns += running[counted].tolist()
            texts += [split_words(text or "") for text in info.get("text", np.full(envs.num_envs, ""))[counted]]
            wanted, running[done] = wanted - counted, 0
            observations, _ = envs.reset(options={"reset_mask": done})
    return {"return": fmean(returns), "self_bleu": self_bleu(texts), "length": fmean(map(len, texts))}
