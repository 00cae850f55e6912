"""`textenv/Simplify-v0`."""

from textenv.envs.single import TextEnv
from textenv.envs.vector import TextVectorEnv
from textenv.tasks import SimplificationTask


class SimplifyEnv(TextEnv):
    """Rewrite a source at a target difficulty, one token a step (Yanamoto et al. 2022).

    ## Action space
    That of `Generate-v0`: a token id.

    ## Observation space
    A `Dict` of `output` and `source`, each `max_length` token ids with padding, and `target`, the (1,) level.

    ## Rewards
    By default, at the last step, `DifficultyError` and a fifth of the n-gram overlap with the source.

    ## Start
    From `reset(options={"source": ..., "target": ...})`, or else from a pair of the data, at its simpler side's level.
    With a source alone, the target is a step below its level.

    ## End
    As in `Generate-v0`.

    ## Arguments
    `render_mode`, and those of `SimplificationTask`.
    """

    task_class = SimplificationTask


class SimplifyVectorEnv(TextVectorEnv):
    """`SimplifyEnv`, natively batched."""

    task_class = SimplificationTask
