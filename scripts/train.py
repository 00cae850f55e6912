"""`textenv train`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import tyro

from textenv.agents import PRESETS, GenerateSettings, train_generate
from textenv.agents.agent import Agent
from textenv.data import GRAMMAR, load_corpus
from textenv.errors import require
from textenv.evaluation import Evaluator
from textenv.runs import Run, is_run
from textenv.scripts.display import TrainingDisplay, notify, print_measures

_SUMMARY_SAMPLES = 2000


@dataclass(frozen=True, kw_only=True)
class Generate:
    """Train a generator: likelihood, a discriminator, then REINFORCE. It ends with samples and a before/after table."""

    out: Path
    """The run folder to write."""
    data: str | None = None
    """A file with a sentence on each line, a folder, or a data set such as coco. The default is synthetic text."""
    preset: Literal["stable", "paper"] = "stable"
    """The settings to start from. 'paper' is the objective as printed, for ablations."""
    resume: bool = False
    """Go on from the last checkpoint in --out, with its data and settings."""
    overwrite: bool = False
    """Replace a run that is in --out."""
    device: str = "auto"
    """'auto' is CUDA when there is one."""
    settings: Annotated[GenerateSettings, tyro.conf.arg(name="")] = field(default_factory=GenerateSettings)


def main(arguments: Sequence[str]) -> None:
    command = tyro.extras.subcommand_cli_from_dict({"generate": Generate}, prog="textenv train", args=arguments)
    # The first pass finds the preset or the run. The second lays the other flags over its settings.
    base = Generate(out=command.out, settings=PRESETS[command.preset])
    if command.resume and is_run(command.out):
        run = Run(command.out)
        base = Generate(out=command.out, settings=GenerateSettings.of(run), data=run.data_source(command.data))
        reward = base.settings.reward or ""
        require(
            ".py" not in reward or command.settings.reward == reward,
            f"This run's reward runs code from a file. To allow that, give it again: --reward {reward!r}",
        )
    generate(tyro.cli(Generate, default=base, args=arguments[1:]))


def generate(command: Generate) -> None:
    corpus, display = load_corpus(command.data or GRAMMAR), TrainingDisplay()
    with display.shown():
        run = train_generate(
            command.out,
            corpus,
            command.settings,
            device=command.device,
            resume=command.resume,
            overwrite=command.overwrite,
            report=display.report,
            notify=notify,
        )
    evaluator = Evaluator(corpus, "validation" if corpus.validation else "train")
    stages = {"Before RL": "pretrained", "After RL": "policy"} if command.settings.rl_steps else {"MLE": "policy"}
    columns = {}
    for heading, weights in stages.items():
        agent = Agent(run.policy(weights), run.max_length, command.settings.seed, command.device)
        texts = agent.generate(_SUMMARY_SAMPLES)
        columns[heading] = evaluator.measure(texts) | evaluator.likelihood(agent.policy, run.max_length)
    print(*texts[:8], "", sep="\n")
    print_measures(evaluator.description, columns | {"Training text": evaluator.real(_SUMMARY_SAMPLES)})
    notify(f"The run is in {run.path}. Next: textenv sample {run.path}")
