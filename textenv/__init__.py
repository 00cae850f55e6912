"""Text generation as a Gymnasium environment. Importing this package registers its environments."""

import gymnasium

__version__ = "0.1.0"

gymnasium.register(
    "textenv/Generate-v0",
    entry_point="textenv.envs.generate:GenerateEnv",
    vector_entry_point="textenv.envs.generate:GenerateVectorEnv",
)
