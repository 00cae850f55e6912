"""Running a benchmark's trials."""

import ast
import json
import os
import sys
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, cast

import gymnasium
from gymnasium.vector import VectorEnv

from textenv.agents.agent import check_fit, initial_policy
from textenv.agents.benchmark.contestants import UNTRAINED, UNTUNED, Contestant, Entry, contestant
from textenv.agents.benchmark.evaluation import evaluate_agent, log_probs_of
from textenv.agents.benchmark.fingerprints import data_files, fingerprint
from textenv.agents.reinforce.agent import default_rate
from textenv.agents.reinforce.settings import DEFAULT_KL
from textenv.backend.seeding import seeded
from textenv.data.prompts import load_rows
from textenv.envs.wrappers import tasks_of
from textenv.errors import InputError, require
from textenv.plugins import Reward
from textenv.plugins.expression import reward_files
from textenv.policies import Policy
from textenv.runs import Run
from textenv.runs.run import LOCK_FILE, locked, replace_file
from textenv.tasks.base import Task

_SHARES_OF_BUDGET = (0.05, 0.1, 0.2, 0.5, 1.0)
_TUNING_SEED, _EVALUATION_SEED = 1000, 2000
_DEFAULT_TOKENS, _TOKENS_PER_CALL, _EVALUATION_ENVS = 100_000, 256, 128
_OWN_FLAGS = {"reward": "--rewards", "device": "--device", "num_envs": "--num-envs"}
RESULT_FILES = ("table.md", "table.tex", "curves.png", "samples.csv", "results.csv", "results.json")


@dataclass(frozen=True)
class Trial:
    """One agent on one reward with one seed.

    `curve` has a point for each evaluation: the `tokens` and `seconds` of training before it, and the metrics of
    `evaluate_agent`. `samples` are the first texts of the last. A `tuning` trial only chooses a learning rate.
    `fingerprint` identifies the content of the user's files for its agent, reward, env, model and data.
    """

    agent: str
    reward: str
    seed: int
    learning_rate: float
    tuning: bool
    curve: list[dict[str, float]]
    fingerprint: str = ""
    samples: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """Train agents from the same weights under one budget, and evaluate them all in the same way."""

    out: Path = Path("runs/benchmark")
    """The folder for the results. Trials that are in it already are not run again, unless a file of theirs changed."""
    env: str = "textenv/Generate-v0"
    """A registered id. MODULE:ID imports the module first."""
    agents: str = "reinforce,ppo,a2c"
    """Any of reinforce, mpc, ppo, a2c, dqn, maskable-ppo, recurrent-ppo and FILE.py:NAME, with commas between.
    reinforce-default is reinforce at its default learning rate. The others are compared with the first at equal KL."""
    rewards: tuple[str, ...] = ()
    """Reward expressions. The default is the env's own."""
    measures: tuple[str, ...] = ()
    """Reward expressions that score each evaluation, and that no agent is trained on."""
    seeds: int = 3
    """Trials of each agent on each reward."""
    run: Path | None = None
    """The run whose pre-trained policy every agent starts from. The default is a new network."""
    model: str | None = None
    """A Hugging Face model to start from instead, by name or folder; or a run, for its final weights."""
    lora: int | None = None
    """Every agent trains a LoRA adapter of this rank on that model."""
    data: str | None = None
    """The env's data. The default is the run's, or the env's own."""
    prompts: str | None = None
    """A file of prompts, with any columns that the rewards need."""
    eval_prompts: str | None = None
    """A file of held-out prompts to evaluate on. Learning rates are still chosen on the training prompts."""
    env_kwargs: tuple[str, ...] = ()
    """More keywords of the env, as NAME=VALUE: for example max_new_tokens=48."""
    eval_kwargs: tuple[str, ...] = ()
    """Keywords that differ in the evaluation's env, except when learning rates are chosen: for example split=test."""
    tokens: int | None = None
    """The budget of a trial, in tokens. With no budget it is 100,000."""
    seconds: float | None = None
    """The budget of a trial in seconds instead. Evaluation is not counted."""
    learning_rates: tuple[float, ...] = ()
    """With several, every agent tries each on a separate tuning seed and keeps the best. The default is Reinforce's."""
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
        require(min([self.seeds, *budgets]) > 0, "A benchmark needs a seed and a budget.")
        require(not (self.run and self.model), "Start from a --run or from a --model, not both.")
        require(self.episodes >= 2, "An evaluation needs two episodes or more.")

    def trials(self, notify: Callable[[str], None] = lambda message: None) -> list[Trial]:
        """Run whichever trials `out` does not hold yet, and return all that this benchmark asks for."""
        agents = list(dict.fromkeys([*UNTRAINED, *(name.strip() for name in self.agents.split(","))]))
        makers = {name: contestant(name) for name in agents}
        rewards = self.rewards or ("",)
        usual_rate = self._check(makers, rewards)
        ours = (self.out / "trials.json").exists()
        taken = "" if ours else ", ".join(name for name in RESULT_FILES if (self.out / name).exists())
        require(not taken, f"{self.out} is not a benchmark, and already holds {taken}. Choose another --out.")
        with locked(self.out):
            return self._run_trials(makers, rewards, usual_rate, notify)

    def _check(self, makers: dict[str, Callable[[Entry], Contestant]], rewards: tuple[str, ...]) -> float:
        """Refuse a bad reward, measure, env or policy before any trial. Returns the policy's usual learning rate."""
        for reward in rewards:
            envs = self._envs(reward, 1, held_out=True)
            task = tasks_of(envs)[0]
            self._measures(envs)
            policy = self._policy(task, 0)
            for name, make in makers.items() if task.reward.total_log_prob_weight else ():
                require(
                    log_probs_of(make(Entry(envs, policy, 0, 0.0, 0.0, self.device))),
                    f"{reward} counts an agent's own log-probabilities, and {name} has no `log_probs`. Leave it out.",
                )
        return default_rate(policy)

    def _run_trials(
        self,
        makers: dict[str, Callable[[Entry], Contestant]],
        rewards: tuple[str, ...],
        usual_rate: float,
        notify: Callable[[str], None],
    ) -> list[Trial]:
        done, contents = self._saved(), {pair: self._fingerprint(*pair) for pair in product(makers, rewards)}
        if any(key[:2] in contents and key[4] != contents[key[:2]] for key in done):
            notify("Saved trials that used other versions of the agent, reward, env or data files are left out.")

        def trial(agent: str, reward: str, seed: int, rate: float) -> Trial:
            key = (agent, reward, seed, rate, content := contents[agent, reward])
            if key not in done:
                curve, samples = self._train(makers[agent], agent not in UNTRAINED, reward, seed, rate)
                require(
                    self._fingerprint(agent, reward) == content,
                    "An agent, reward, env or data file was edited while the benchmark ran. Run it again.",
                )
                done[key] = Trial(agent, reward, seed, rate, seed == _TUNING_SEED, curve, content, samples)
                self._save(list(done.values()))
                notify(f"{agent}, {reward or self.env}, seed {seed}, rate {rate:g}: return {curve[-1]['return']:.3f}")
            return done[key]

        trials = []
        for reward, agent in product(rewards, makers):
            rates = self.learning_rates if self.learning_rates and agent not in UNTUNED else (usual_rate,)
            rate = rates[0]
            if len(rates) > 1:
                tuning = [trial(agent, reward, _TUNING_SEED, rate) for rate in rates]
                rate = max(tuning, key=lambda each: each.curve[-1]["return"]).learning_rate
                trials += tuning
            trials += [trial(agent, reward, seed, rate) for seed in range(self.seeds)]
        return trials

    def _train(
        self, make: Callable[[Entry], Contestant], trained: bool, reward: str, seed: int, rate: float
    ) -> tuple[list[dict[str, float]], list[str]]:
        """One agent's evaluations, and samples of the last. These use separate envs, whose rewards never update."""
        tuning, envs = seed == _TUNING_SEED, self._envs(reward, self.num_envs)
        eval_envs = self._envs(reward, min(self.episodes, _EVALUATION_ENVS), held_out=not tuning)
        start, measures = self._policy(tasks_of(envs)[0], seed), {} if tuning else self._measures(eval_envs)
        check_fit(start, tasks_of(eval_envs)[0])
        kl = self.kl if self.run or self.model else 0.0
        agent, seconds, curve = make(Entry(envs, deepcopy(start), seed, kl, rate, self.device)), 0.0, []
        start, budget = start.to(tasks_of(envs)[0].device), self.seconds or self.tokens or _DEFAULT_TOKENS
        for share in ((1.0,) if tuning else _SHARES_OF_BUDGET) if trained else (0.0,):
            while (seconds if self.seconds else agent.num_timesteps) < share * budget:
                began, before = time.perf_counter(), agent.num_timesteps
                agent.learn(_TOKENS_PER_CALL)
                seconds += time.perf_counter() - began
                require(agent.num_timesteps > before, "An agent's num_timesteps must grow with every call of `learn`.")
            metrics = evaluate_agent(agent, eval_envs, self.episodes, _EVALUATION_SEED + seed, start, measures)
            samples = metrics.pop("samples")
            curve.append({"tokens": int(agent.num_timesteps), "seconds": seconds, **metrics})
        return curve, samples

    def _policy(self, task: Task, seed: int) -> Policy:
        """The policy that every agent starts from."""
        with seeded(seed):
            run = self.run and Run(self.run)
            source = run.policy("pretrained" if run.has("pretrained") else "policy") if run else self.model
            policy = initial_policy(source, task, seed, lora=self.lora).eval()
        check_fit(policy, task)
        policy.latent_scale = 0.0  # SB3 cannot store a latent, so no agent samples one.
        policy.use_precision("float32")  # SB3 runs only in float32.
        return policy

    def _envs(self, reward: str, count: int, *, held_out: bool = False) -> VectorEnv:
        return self._make_envs(reward, count, held_out, self._common_limits)

    @cached_property
    def _common_limits(self) -> dict[str, Any]:
        """An env's `max_length` fits its own prompts, and an agent needs observations of one shape in both envs."""
        if not self.eval_prompts and not self.eval_kwargs:
            return {}
        reward = next(iter(self.rewards), "")
        training, held_out = (tasks_of(self._make_envs(reward, 1, each, {}))[0] for each in (False, True))
        return training.saved_keywords() | {"max_length": max(training.max_length, held_out.max_length)}

    def _make_envs(self, reward: str, count: int, held_out: bool, limits: dict[str, Any]) -> VectorEnv:
        keywords = {"tokenizer": self.run or self.model, "data": self._data, "prompts": self._rows.get(self.prompts)}
        keywords = {name: value for name, value in (keywords | {"reward": reward}).items() if value}
        keywords |= dict(map(_keyword, self.env_kwargs)) | limits | dict(map(_keyword, self.eval_kwargs * held_out))
        if held_out and self.eval_prompts:
            keywords["prompts"] = self._rows[self.eval_prompts]
        try:
            return gymnasium.make_vec(self.env, count, device=self.device, **cast(Any, keywords))
        except (gymnasium.error.Error, ModuleNotFoundError, TypeError) as error:
            raise InputError(f"Cannot make the env {self.env}: {error}") from error

    def _measures(self, envs: VectorEnv) -> dict[str, Reward]:
        task = tasks_of(envs)[0]
        measures = {expression: task.make_reward(expression) for expression in self.measures}
        for plugin in (plugin for measure in measures.values() for plugin in measure.plugins):
            plugin.prepare(task.vocabulary, task.device)
        return measures

    @cached_property
    def _rows(self) -> dict[str | None, Any]:
        """Each file of prompts, read once."""
        return {file: load_rows(file, "prompt") for file in (self.prompts, self.eval_prompts) if file}

    @property
    def _data(self) -> str | None:
        return self.data or (Run(self.run).source if self.run else None)

    def _fingerprint(self, agent: str, reward: str) -> str:
        module = sys.modules.get(self.env.rpartition(":")[0])
        code = [agent.rpartition(":")[0], getattr(module, "__file__", None)]
        files = [*(Path(name).expanduser() for name in code if name), *reward_files(reward)]
        files += [file for measure in self.measures for file in reward_files(measure)]
        values = (value for _, value in map(_keyword, self.env_kwargs + self.eval_kwargs) if isinstance(value, str))
        sources = [self._data, self.prompts, self.eval_prompts, self.model, *filter(os.path.isfile, values)]
        files += [file for source in sources if source for file in data_files(source)]
        return fingerprint(file for file in files if file.name not in ("trials.json", LOCK_FILE, *RESULT_FILES))

    def _conditions(self) -> dict[str, Any]:
        """What must be the same for two trials to be compared, as JSON holds it."""
        free = ("out", "agents", "rewards", "seeds", "learning_rates")
        settings = ((name, value) for name, value in asdict(self).items() if name not in free)
        conditions = {name: (list(value) or None) if isinstance(value, tuple) else value for name, value in settings}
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


def _keyword(item: str) -> tuple[str, Any]:
    """`NAME=VALUE`, where a value that is no Python literal is a string."""
    name, equals, value = item.partition("=")
    require(equals and name.isidentifier(), f"An env keyword is NAME=VALUE, as in max_new_tokens=48, not {item!r}.")
    require(name not in _OWN_FLAGS, f"The benchmark sets the env's {name} itself. Use {_OWN_FLAGS.get(name)}.")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value
