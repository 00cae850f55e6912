"""The reward that `textenv evaluate` reports: the one that the run was trained on, unless the user gives another."""

from collections.abc import Callable

from textenv.agents import FinetuneSettings, GenerateSettings, SimplifySettings, TransferSettings
from textenv.data import GRAMMAR
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.plugins import Reward
from textenv.runs import Run
from textenv.scripts.display import notify


def reported_reward(
    given: str | None, run: Run, make_reward: Callable[[str], Reward], example: Episodes
) -> Reward | None:
    """Build the reward and try it on `example`. The run's own is left out, with a notice, if it cannot be used."""
    if not (expression := given or _trained_expression(run)):
        return None
    if not given and ".py" in expression:
        notify(f"This run's reward runs code from a file, so it is left out. To allow it: --reward {expression!r}")
        return None
    try:
        reward = make_reward(expression)
        reward.score(example)
    except InputError as error:
        if given:
            raise
        notify(f"{error} The run's reward, {expression}, is left out.")
        return None
    notify(f"The mean reward is of {expression}")
    return reward


def _trained_expression(run: Run) -> str | None:
    if run.recipe == GenerateSettings.recipe:
        return GenerateSettings.of(run).reward_expression()
    if run.recipe == FinetuneSettings.recipe:
        return FinetuneSettings.of(run).reward
    for settings in (SimplifySettings, TransferSettings):
        if run.recipe == settings.recipe:
            return settings.of(run).reward_expression(offline=run.source == GRAMMAR)
    # A saved agent does not record its reward, so a generator's own networks stand in.
    guided = not run.has("goal") and hasattr(run.policy(), "guider")
    return " + ".join(["guider"] * guided + ["discriminator"] * run.has("discriminator"))
