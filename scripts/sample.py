"""`textenv sample`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from textenv.agents import GuiderMPC, MpcSettings
from textenv.agents.agent import Agent
from textenv.data import read_lines
from textenv.errors import require
from textenv.plugins import parse_reward
from textenv.runs import Run
from textenv.seeding import seed_or_random


@dataclass(frozen=True, kw_only=True)
class Writer:
    """The flags that say how a run writes."""

    mpc: bool = False
    """Look ahead with the controller."""
    reward: str | None = None
    """What the controller steers by, and what a report is shaded by. The default is from the run's own networks."""
    controller: Annotated[MpcSettings, tyro.conf.arg(name="")] = MpcSettings()  # noqa: RUF009
    before_rl: bool = False
    """Use the pre-trained weights."""
    device: str = "auto"
    """'auto' is CUDA when there is one."""

    def agent(self, run: Run, seed: int) -> Agent:
        agent = Agent(run.policy("pretrained" if self.before_rl else "policy"), run.max_length, seed, self.device)
        if not self.mpc:
            return agent
        default = "guider" if hasattr(agent.policy, "guider") else "discriminator"
        reward = parse_reward(self.reward or default, run=run, data=run.source if self.reward else None)
        return GuiderMPC(agent, reward=reward, settings=self.controller)


@dataclass(frozen=True, kw_only=True)
class Sample(Writer):
    """Write texts with a run, one on each line."""

    run: tyro.conf.Positional[Path]
    """The run folder."""
    number: Annotated[int | None, tyro.conf.arg(aliases=["-n"])] = None
    """How many texts for each prompt. The default is 10, or 1 with --input."""
    prompt: str = ""
    """How every text begins."""
    input: Path | None = None
    """A file with a prompt on each line. The output keeps its order and its blank lines."""
    temperature: float = 1.0
    """Lower is safer and less varied. 0 is greedy."""
    seed: int | None = None
    """The same seed gives the same texts. The default is a new one each time."""


def sample(command: Sample) -> None:
    require(not (command.prompt and command.input), "Give --prompt or --input, not both.")
    require(command.mpc or not command.reward, "--reward steers the controller, so it needs --mpc.")
    agent = command.agent(Run(command.run), seed_or_random(command.seed))
    number = (1 if command.input else 10) if command.number is None else command.number
    if command.input is None:
        print("\n".join(agent.generate(number, prompt=command.prompt, temperature=command.temperature)))
        return
    lines = read_lines(command.input, keep_blank=True)
    texts = iter(agent.generate(number, prompt=[line for line in lines if line], temperature=command.temperature))
    print("\n".join(next(texts) if line else "" for line in lines for _ in range(number)))


def main(arguments: Sequence[str]) -> None:
    sample(tyro.cli(Sample, prog="textenv sample", args=arguments))
