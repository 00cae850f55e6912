"""REINFORCE. `agent` has the training loop, `advantages` what each token is credited with, and `loss` the objective."""

from textenv.agents.reinforce.agent import Reinforce, Update
from textenv.agents.reinforce.settings import ReinforceSettings

__all__ = ["Reinforce", "ReinforceSettings", "Update"]
