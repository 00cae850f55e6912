"""Fine-tuning: generation whose data is the prompts themselves, and which is judged by its reward."""

from typing import Any

import torch

from textenv.data import Data
from textenv.data.corpus import spread
from textenv.data.prompts import load_prompts
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.metrics.intervals import Metrics, with_intervals
from textenv.plugins import Reward
from textenv.policies import Policy
from textenv.tasks.evaluation.base import Evaluation, Report
from textenv.tasks.generation import GenerationTask

_PROMPTS_EVALUATED = 1000


class FinetuningTask(GenerationTask):
    """The task of `textenv train finetune`. It takes the keywords of `GenerationTask`, with `data` for its prompts."""

    load_data = staticmethod(load_prompts)  # type: ignore[assignment]

    def __init__(self, *, data: Data | None = None, split: str = "train", **keywords: Any) -> None:
        if data is not None:
            keywords["prompts"] = load_prompts(data).split(split)
        super().__init__(**keywords)

    def steering_reward(self, policy: Policy) -> str:
        raise InputError("Say what to steer this run by, with --reward.")

    def evaluate(self, evaluation: Evaluation) -> Report:
        """The reward and the length of greedy completions."""
        rows = spread(evaluation.corpus.split(evaluation.split), evaluation.number or _PROMPTS_EVALUATED)
        starts = self.pose(rows, fit=True)
        reward = evaluation.reward(self.make_reward, self.ended_at_once(starts[:1]).to(evaluation.device))
        outputs, columns = {}, {}
        for name, agent in evaluation.stages():
            agent.constraints = reward.constraints if reward else []
            outputs[name] = agent.write(starts, 0.0)
            columns[name] = self.measure(agent.policy, outputs[name], reward)
        first, *_, last = 2 * list(outputs.values())
        asked = [each if isinstance(each, str) else each[-1]["content"] for each in starts.prompts]
        rewrites = list(zip(first.completions, asked, last.completions, strict=True))
        return Report({f"{len(rows):,} {evaluation.split} prompts": columns}, rewrites=rewrites)

    def ended_at_once(self, starts: Episodes) -> Episodes:
        """With empty completions, to try a reward on."""
        return starts.extended(torch.full_like(starts.lengths[:, None], self.vocabulary.eos_id))

    @staticmethod
    def measure(policy: Policy, episodes: Episodes, reward: Reward | None) -> Metrics:
        """Means, with their intervals. An episode that the reward cannot score is left out."""
        values = {"length": episodes.text_lengths - episodes.prompt_lengths, "capped": episodes.capped}
        if reward:
            scores = reward.score(episodes)
            values["reward"] = (scores.total + own_log_prob_term(policy, reward, episodes)).where(
                scores.scored, torch.nan
            )
        table = torch.stack([each.float().cpu() for each in values.values()], dim=1)
        return with_intervals(
            lambda rows: dict(zip(values, table[rows].nanmean(0).tolist(), strict=True)), range(len(table))
        )


@torch.no_grad()
def own_log_prob_term(policy: Policy, reward: Reward, episodes: Episodes) -> torch.Tensor | float:
    """(B,) the part of the return that is the policy's own log-probability, as under `Teacher`. No env can pay it."""
    weight = reward.total_log_prob_weight
    return weight and weight * policy.log_probs(episodes, 0 * policy.prior(len(episodes))).sum(1)
