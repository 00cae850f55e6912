"""What each reward gives a simplifier: `python simplifier_ablation.py RUN`, on a run with a word list."""

import tyro

from textenv.agents import Reinforce, SimplifySettings
from textenv.agents.agent import Agent
from textenv.agents.recipes.recipe import running_average
from textenv.data import load_pairs
from textenv.data.corpus import spread
from textenv.data.word_list import WORD
from textenv.envs.simplify import SimplifyVectorEnv
from textenv.metrics.entailment import EntailmentModel
from textenv.runs import Run
from textenv.tasks.evaluation.base import Judges
from textenv.tasks.evaluation.simplification import SimplificationEvaluator
from textenv.tasks.levels import Levels

_FAITHFUL = "0.05 * entailment(backward=0.3)"
REWARDS = {"Sentence level": f"difficulty + {_FAITHFUL}", "Word level": f"0.02 * word_level + {_FAITHFUL}"}


def ablate(folder: str, /, updates: int = 15, sources: int = 200) -> None:
    """Train the weights from before RL on each reward, and measure greedy rewrites of validation sources."""
    run = Run(folder)
    corpus, goal, judges = load_pairs(run.data_source()), run.goal(), Judges(entailment=EntailmentModel())
    assert isinstance(goal, Levels)
    evaluator = SimplificationEvaluator(corpus.validation, goal, sources, judges, relabel=True)
    asked = SimplificationEvaluator(spread(corpus.train, 1000), goal, 1000, judges, relabel=True)

    def report(name: str, agent: Agent) -> None:
        outputs = agent.generate(source=evaluator.sources, target=evaluator.targets.tolist())
        hard = sum(map(len, map(goal.hard_words, outputs, evaluator.targets)))
        metrics = evaluator.measure(outputs) | {"hard_words": hard / len(WORD.findall(" ".join(outputs)))}
        shown = ("rmse", "hard_words", "entailed", "entails", "length_ratio")
        print(name, *(f"{key} {metrics[key]:.3f}" for key in shown), sep="\t", flush=True)

    report("Before RL", Agent.of_run(run, "pretrained"))
    for name, reward in REWARDS.items():
        envs = SimplifyVectorEnv(tokenizer=run, sources=asked.sources, target=asked.targets, reward=reward, goal=goal)
        agent = Reinforce(envs, run.policy("pretrained"), settings=SimplifySettings.of(run).rl, seed=0)
        average = running_average(agent.policy)
        for _ in range(updates):
            agent.update()
            average.update_parameters(agent.policy)
        agent.policy.load_state_dict(average.module.state_dict())
        report(name, agent)


if __name__ == "__main__":
    tyro.cli(ablate)
