"""How well a run's guider and discriminator tell held-out text from its policy's: `python reward_aucs.py RUN`."""

import numpy as np
import tyro
from sklearn.metrics import roc_auc_score

from textenv.agents.agent import Agent
from textenv.data import load_corpus
from textenv.data.corpus import spread
from textenv.episodes import Episodes
from textenv.rewards import Discriminator, GuiderMatching
from textenv.runs import Run


def measure(folder: str, /, split: str = "validation", texts: int = 1000) -> None:
    """Print each reward's AUC. Real texts with an unknown word are left out, since no policy can write one."""
    run = Run(folder)
    agent, vocabulary = Agent.of_run(run, "pretrained", seed=1), run.vocabulary
    real = Episodes.from_texts(vocabulary, spread(load_corpus(run.data_source()).split(split), texts), run.max_length)
    real = real[(agent.policy.scored(real.to(agent.device)).cpu() == real.written).all(1)]
    fake = agent.write(Episodes.from_prompts(vocabulary, [""] * texts, run.max_length), 1.0)
    print(f"{len(real):,} {split} texts against {len(fake):,} samples")
    rewards = {"The gate's guider": GuiderMatching(agent.policy), "The reward's guider": GuiderMatching(run)}
    for name, reward in (rewards | {"The discriminator": Discriminator(run)}).items():
        returns = np.concatenate([reward.score(each).total.numpy(force=True) for each in (real, fake)])
        print(f"{name}: {roc_auc_score([1] * len(real) + [0] * len(fake), returns):.3f}")


if __name__ == "__main__":
    tyro.cli(measure)
