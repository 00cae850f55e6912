"""The flags that say how a run generates text."""

from dataclasses import asdict, dataclass
from typing import Annotated

import tyro

from textenv.agents import GuiderMPC, MpcSettings
from textenv.agents.agent import Agent
from textenv.runs import Run
from textenv.scripts.display import notify
from textenv.tasks import task_for


@dataclass(frozen=True, kw_only=True)
class Writer:
    """How a run generates text."""

    mpc: bool = False
    """Search with the controller. A saved controller has its own settings, which flags change, and its value."""
    reward: str | None = None
    """What the controller steers by: by default, the run's own networks. Also what `evaluate` reports and shades by:
    by default, the reward that the run was trained on."""
    controller: Annotated[MpcSettings, tyro.conf.arg(name="")] = MpcSettings()  # noqa: RUF009
    before_rl: bool = False
    """Use the pre-trained weights."""
    device: str = "auto"
    """'auto' is CUDA when there is one."""
    graphs: bool = False
    """On CUDA, compile decoding into CUDA graphs. That takes a while at first."""

    def agent(self, run: Run, seed: int) -> Agent:
        agent = Agent.of_run(run, "pretrained" if self.before_rl else "policy", seed, self.device)
        agent.policy.graphs = self.graphs
        return self.steered(agent, run) if self.mpc else agent

    def steered(self, agent: Agent, run: Run) -> GuiderMPC:
        source = run.source if self.reward else None  # Only a reward that the user asked for may read the run's data.
        task = task_for(agent.policy.goal, tokenizer=run, data=source)
        reward = task.make_reward(self.reward or task.steering_reward(agent.policy))
        if run.record.get("agent") != GuiderMPC.__name__:
            return GuiderMPC(agent, reward=reward, settings=self.controller)
        flags = dict(asdict(self.controller).items() - asdict(MpcSettings()).items())
        controller = GuiderMPC.load(run, reward=reward, seed=agent.seed, device=agent.device, **flags)
        controller.policy.graphs = self.graphs
        learned = run.state()["mpc"].get("reward", repr(reward) if self.reward else "a reward that was not recorded")
        if controller.value and learned != repr(reward):
            notify(f"The saved value is not used: it is of {learned}. Give that as --reward.")
            controller.value = None
        return controller
