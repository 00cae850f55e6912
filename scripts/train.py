"""`textenv train`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import tyro

from textenv import agents
from textenv.agents.agent import Agent
from textenv.backend import distributed
from textenv.backend.devices import resolve_device
from textenv.backend.precision import Precision
from textenv.data import GRAMMAR, Corpus, load_corpus, load_levels, load_pairs, load_styles
from textenv.data.corpus import spread
from textenv.data.prompts import load_prompts
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.metrics import level_errors
from textenv.runs import Run, is_run
from textenv.scripts.display import TrainingDisplay, notify, print_measures
from textenv.tasks import GenerationTask
from textenv.tasks.evaluation.generation import Evaluator

_SUMMARY_SAMPLES, _SAMPLES_SHOWN = 2000, 8
Unprefixed = tyro.conf.arg(name="")


@dataclass(frozen=True, kw_only=True)
class Train:
    """The flags of every recipe."""

    presets: ClassVar[dict[str, Any]]

    out: Path
    """The run folder to write."""
    data: tuple[str, ...] = ()
    """A data set, a file or a folder. Difficulty and simplify take several, and transfer a file for each style. The
    default is synthetic text."""
    resume: bool = False
    """Go on from the last checkpoint in --out, with its data and settings."""
    overwrite: bool = False
    """Replace a run that is in --out."""
    device: str = "auto"
    """'auto' is CUDA when there is one."""
    precision: Precision = "auto"
    """'auto' is bfloat16 for a large network on a device that has it."""

    def train(self, data: str, **keywords: Any) -> tuple[Run, Corpus]:
        raise NotImplementedError

    def summarize(self, run: Run, corpus: Corpus) -> None:
        """Print a few held-out sentences with their rewrites."""
        agent, shown = Agent(run.policy(), run.max_length, 0, self.device), corpus.validation or corpus.train
        names = agent.policy.goal.names if agent.policy.goal else ()
        for example in spread(shown, _SAMPLES_SHOWN):
            source = example.source or example.text
            if len(run.vocabulary.encode(source)) < run.max_length:
                target = next((name for name in names if name != example.style), None)
                print(source, f"  → {agent.generate(source=source, target=target)[0]}", sep="\n")
        notify(f"The run is in {run.path}. Next: textenv sample {run.path} --input FILE --target TARGET")


@dataclass(frozen=True, kw_only=True)
class WithPresets(Train):
    preset: Literal["stable", "paper"] = "stable"
    """The settings to start from. 'paper' is the method as printed, for ablations."""


@dataclass(frozen=True, kw_only=True)
class Generate(WithPresets):
    """Train a generator: likelihood, a discriminator, then REINFORCE. It ends with samples and a before/after table."""

    presets = agents.PRESETS
    settings: Annotated[agents.GenerateSettings, Unprefixed] = field(default_factory=agents.GenerateSettings)

    def train(self, data: str, **keywords: Any) -> tuple[Run, Corpus]:
        return agents.train_generate(self.out, corpus := load_corpus(data), self.settings, **keywords), corpus

    def summarize(self, run: Run, corpus: Corpus) -> None:
        evaluator, columns = Evaluator(corpus, "validation" if corpus.validation else "train"), {}
        stages = {"Before RL": "pretrained", "After RL": "policy"} if self.settings.rl_steps else {"MLE": "policy"}
        count = evaluator.comparable(_SUMMARY_SAMPLES // (8 if self.settings.model else 1))  # A large model is slow.
        expression = self.settings.reward
        reward = GenerationTask(tokenizer=run, data=corpus).make_reward(expression) if expression else None
        for heading, weights in stages.items():
            agent = Agent(run.policy(weights), run.max_length, self.settings.seed, self.device)
            episodes = agent.write(Episodes.from_prompts(run.vocabulary, [""] * count, run.max_length), 1.0)
            columns[heading] = evaluator.measure(episodes.texts) | evaluator.likelihood(agent.policy, run.max_length)
            if reward:
                columns[heading]["reward"] = reward.score(episodes).total.mean().item()
        print(*agent.generate(_SAMPLES_SHOWN), "", sep="\n")
        print_measures(evaluator.description, columns | {"Training text": evaluator.real(count)})
        notify(f"The run is in {run.path}. Next: textenv sample {run.path}")


@dataclass(frozen=True, kw_only=True)
class Difficulty(Train):
    """Train an estimator of reading level, on a table of text and level. It ends with its validation error."""

    presets = {"stable": agents.DifficultySettings()}  # noqa: RUF012
    settings: Annotated[agents.DifficultySettings, Unprefixed] = field(default_factory=agents.DifficultySettings)

    def train(self, data: str, **keywords: Any) -> tuple[Run, Corpus]:
        return agents.train_difficulty(self.out, corpus := load_levels(data), self.settings, **keywords), corpus

    def summarize(self, run: Run, corpus: Corpus) -> None:
        split = "validation" if corpus.validation else "train"
        examples = spread(corpus.split(split), _SUMMARY_SAMPLES)
        errors = level_errors(run.estimator().levels([e.text for e in examples]), [e.level for e in examples])
        print_measures(f"{len(examples):,} {split} sentences", {"Estimator": errors})
        notify(f"The run is in {run.path}. Next: textenv score difficulty FILE --estimator {run.path}")


@dataclass(frozen=True, kw_only=True)
class Simplify(WithPresets):
    """Train a simplifier, on a table of source, simple and perhaps level: cross-entropy, then REINFORCE."""

    presets = agents.SIMPLIFY_PRESETS
    estimator: str | None = None
    """A run of `textenv train difficulty`. The default is the readability formula."""
    settings: Annotated[agents.SimplifySettings, Unprefixed] = field(default_factory=agents.SimplifySettings)

    def train(self, data: str, **keywords: Any) -> tuple[Run, Corpus]:
        corpus = load_pairs(data)
        return agents.train_simplify(self.out, corpus, self.settings, estimator=self.estimator, **keywords), corpus


@dataclass(frozen=True, kw_only=True)
class Transfer(WithPresets):
    """Train style transfer, on a file for each style or a table of text and style. It needs no parallel text."""

    presets = agents.TRANSFER_PRESETS
    settings: Annotated[agents.TransferSettings, Unprefixed] = field(default_factory=agents.TransferSettings)

    def train(self, data: str, **keywords: Any) -> tuple[Run, Corpus]:
        return agents.train_transfer(self.out, corpus := load_styles(data), self.settings, **keywords), corpus


@dataclass(frozen=True, kw_only=True)
class Finetune(Train):
    """Fine-tune a Hugging Face model on prompts and a reward, with LoRA and GRPO by default."""

    presets = {"stable": agents.FinetuneSettings()}  # noqa: RUF012
    data: Annotated[tuple[str, ...], tyro.conf.arg(name="prompts", metavar="PATH")] = ()
    """A file with a prompt on each line; a table with a prompt column and any others; or a folder of splits."""
    settings: Annotated[agents.FinetuneSettings, Unprefixed] = field(default_factory=agents.FinetuneSettings)

    def train(self, data: str, **keywords: Any) -> tuple[Run, Corpus]:
        require(len(self.data) == 1, "Give one file or folder as --prompts.")
        return agents.train_finetune(self.out, corpus := load_prompts(data), self.settings, **keywords), corpus

    def summarize(self, run: Run, corpus: Corpus) -> None:
        rows = spread(corpus.validation or corpus.train, _SAMPLES_SHOWN)
        replies = Agent.of_run(run, device=self.device).generate(prompt=rows, temperature=0)
        for prompt, reply in zip((row["prompt"] for row in rows), replies, strict=True):
            asked = prompt if isinstance(prompt, str) else prompt[-1]["content"]
            print(asked, f"  → {reply.removeprefix(asked)}", sep="\n")
        notify(f"The run is in {run.path}. Next: textenv evaluate {run.path}")


def main(arguments: Sequence[str]) -> None:
    command = _parsed(arguments)
    require(len(command.data) < 2 or not isinstance(command, Generate), "Give one --data to train a generator.")
    flags = {name: getattr(command, name) for name in ("device", "precision", "resume", "overwrite")}
    data = ",".join(command.data) or GRAMMAR
    device = distributed.join(resolve_device(command.device))
    with (display := TrainingDisplay()).shown():
        if not distributed.rank():
            display.announce(f"Reading {data}")
        run, corpus = command.train(data, report=display.report, notify=notify, announce=display.announce, **flags)
    first = not distributed.rank()
    if device.type == "cuda":
        distributed.leave()
    if first:
        notify("Trying the trained run on held-out data")
        with distributed.alone():
            command.summarize(run, corpus)


def _parsed(arguments: Sequence[str]) -> Train:
    """The first pass finds the preset or the run. The second lays the other flags over its settings."""
    recipes: dict[str, Any] = {
        recipe.__name__.lower(): recipe for recipe in (Generate, Finetune, Difficulty, Simplify, Transfer)
    }
    if not arguments or arguments[0] not in recipes:
        tyro.extras.subcommand_cli_from_dict(dict(recipes), prog="textenv train", args=arguments)  # It lists them.
    recipe = recipes[arguments[0]]
    parse: Any = partial(tyro.cli, recipe, prog=f"textenv train {arguments[0]}", args=arguments[1:])
    given = parse()
    settings, data = given.presets[getattr(given, "preset", "stable")], given.data
    if given.resume:
        require(
            is_run(given.out.expanduser()),
            f"{given.out} has no run to resume. Check --out, or leave out --resume to start one.",
        )
        run = Run(given.out)
        settings, data = type(settings).of(run), data or (run.data_source(),)
        reward = getattr(settings, "reward", None) or ""
        require(
            ".py" not in reward or given.settings.reward == reward,
            f"This run's reward runs code from a file. To allow that, give the same one again: --reward {reward!r}",
        )
    return parse(default=recipe(out=given.out, settings=settings, data=data))
