"""`textenv sample`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from textenv.agents.agent import Agent
from textenv.data import read_lines
from textenv.errors import require
from textenv.runs import Run
from textenv.seeding import seed_or_random


def sample(
    run: Path,
    /,
    number: Annotated[int | None, tyro.conf.arg(aliases=["-n"])] = None,
    prompt: str = "",
    input: Path | None = None,
    temperature: float = 1.0,
    seed: int | None = None,
    device: str = "auto",
) -> None:
    """Write texts with a run, one on each line.

    Args:
        run: The run folder.
        number: How many texts for each prompt. The default is 10, or 1 with --input.
        prompt: How every text begins.
        input: A file with a prompt on each line. The output keeps its order and its blank lines.
        temperature: Lower is safer and less varied. 0 is greedy.
        seed: The same seed gives the same texts. The default is a new one each time.
        device: 'auto' is CUDA when there is one.
    """
    require(not (prompt and input), "Give --prompt or --input, not both.")
    folder = Run(run)
    agent = Agent(folder.policy(), folder.max_length, seed_or_random(seed), device)
    number = (1 if input else 10) if number is None else number
    if input is None:
        print("\n".join(agent.generate(number, prompt=prompt, temperature=temperature)))
        return
    lines = read_lines(input, keep_blank=True)
    texts = iter(agent.generate(number, prompt=[line for line in lines if line], temperature=temperature))
    print("\n".join(next(texts) if line else "" for line in lines for _ in range(number)))


def main(arguments: Sequence[str]) -> None:
    tyro.cli(sample, prog="textenv sample", args=arguments)
