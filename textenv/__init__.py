"""Text generation as a Gymnasium environment. Importing this package registers its environments."""

import gymnasium

__version__ = "0.5.0"

for _name in ("Generate", "Simplify", "Transfer"):
    _classes = f"textenv.envs.{_name.lower()}:{_name}"
    gymnasium.register(f"textenv/{_name}-v0", f"{_classes}Env", vector_entry_point=f"{_classes}VectorEnv")


def register(id: str, task: type, **keywords: object) -> None:
    """Register a subclass of `textenv.tasks.Task` with Gymnasium, for `gym.make(id)` and `gym.make_vec(id)`."""
    single, vector = "textenv.envs.single:TextEnv", "textenv.envs.vector:TextVectorEnv"
    gymnasium.register(id, single, vector_entry_point=vector, kwargs={"task": task, **keywords})
