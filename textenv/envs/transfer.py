"""`textenv/Transfer-v0`."""

from textenv.envs.single import TextEnv
from textenv.envs.vector import TextVectorEnv
from textenv.tasks import TransferTask


class TransferEnv(TextEnv):
    """Rewrite a source in a target style, one token a step (section 4 of Zhang et al. 2020).

    ## Action space
    That of `Generate-v0`: a token id.

    ## Observation space
    A `Dict` of `output` and `source`, each `max_length` token ids with padding, and `target`, the (1,) place of the
    style in `env.unwrapped.task.goal.names`.

    ## Rewards
    By default, at the last step, the probability of the target style times the n-gram overlap with the source.

    ## Start
    From `reset(options={"source": ..., "target": NAME})`, or else from a sentence of the data and another style.

    ## End
    As in `Generate-v0`.

    ## Arguments
    `render_mode`, and those of `TransferTask`.
    """

    task_class = TransferTask


class TransferVectorEnv(TextVectorEnv):
    """`TransferEnv`, natively batched."""

    task_class = TransferTask
