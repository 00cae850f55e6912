"""Register an env of your own, and train on it from scratch: `python own_env.py`.

From this folder, `textenv benchmark --env own_env:Alphabet-v0` runs on it too.
"""

from itertools import pairwise

import gymnasium as gym

from textenv.agents import Reinforce


def in_order(texts: list[str]) -> list[float]:
    """1 for each word that comes later in the alphabet than the one before it."""
    return [sum(a < b for a, b in pairwise(text.split())) for text in texts]


gym.register(
    "Alphabet-v0",
    entry_point="textenv.envs.generate:GenerateEnv",
    vector_entry_point="textenv.envs.generate:GenerateVectorEnv",
    kwargs={"data": ["ant bee cat dog elk fox"], "reward": in_order, "max_length": 6},
)

if __name__ == "__main__":
    agent = Reinforce(gym.make_vec("Alphabet-v0", 64), seed=0).learn(30_000)
    print(*agent.generate(3), sep="\n")
