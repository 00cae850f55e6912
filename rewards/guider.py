"""The guider GAN's feature-matching reward."""

from copy import deepcopy

from torch import Tensor

from textenv.episodes import Episodes
from textenv.errors import InputError, require
from textenv.networks import Goal, Guider
from textenv.plugins import Chunk, DenseReward
from textenv.plugins.base import checked_discount
from textenv.policies import Policy
from textenv.rewards.learned import Learned
from textenv.runs import RunLike
from textenv.runs.loading import load_policy, run_of
from textenv.states import State


class GuiderMatching(Learned, DenseReward):
    """For each token, how closely the text's features match what the guider predicted `horizon` tokens earlier.

    Args:
        run: A run folder, or a trained guided policy for the guider in its gate.
        centred: Subtract real text's mean reward at each position. The paper does not, and so rewards length.
        discount: The discount factor γ that our agents apply to this term's return.
    """

    name = "guider"
    network: Guider
    _goal: Goal | None

    def __init__(self, run: RunLike | Policy, *, centred: bool = True, discount: float = 1.0) -> None:
        saved = run_of(run)
        if saved and saved.has("guider"):
            guider, self._goal = saved.guider(), None
        else:
            policy = load_policy(run)
            if not isinstance(gating := getattr(policy, "guider", None), Guider):
                raise InputError("This policy has no guider to reward with. Train one without --no-guider.")
            guider, self._goal = deepcopy(gating).to(policy.device), policy.goal
        require(guider.typical.isfinite().all(), "This guider has not been trained. Pass a trained run.")
        self.network, self.vocabulary = guider, guider.vocabulary
        self.centred, self.discount = centred, checked_discount(discount)
        self.unsafe_in_product = "it is centred. Use centred=False, or add it." if centred else None

    def start(self, episodes: Episodes) -> State:
        return self.network.start_matching(episodes, self._goal)

    def advance(self, chunk: Chunk, state: State) -> tuple[Tensor, State]:
        rewards, state = self.network.match(chunk.ids, state)
        return rewards - self.network.typical_at(chunk.positions) if self.centred else rewards, state
