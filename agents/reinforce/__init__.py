"""REINFORCE. `agent` has the training loop, and `objective` combines the `advantages` with the terms of the `loss`."""

from textenv.agents.reinforce.agent import Reinforce
from textenv.agents.reinforce.monitoring import Update
from textenv.agents.reinforce.settings import ReinforceSettings

__all__ = ["Reinforce", "ReinforceSettings", "Update"]
