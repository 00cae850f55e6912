"""`textenv/Transfer-v0`."""

from typing import Any

from textenv.data import load_styles
from textenv.data.examples import style_names
from textenv.envs.single import TextEnv
from textenv.envs.vector import TextVectorEnv
from textenv.errors import require
from textenv.tasks.base import Task
from textenv.tasks.pairs import in_other_styles
from textenv.tasks.rewriting import Rewriting
from textenv.tasks.styles import Styles


def transfer_task(**keywords: Any) -> Task:
    """Settle an env's keywords, which are those of `Rewriting`. The styles are the `tokenizer` run's, or the data's."""
    env = Rewriting(**keywords)
    corpus = env.corpus(load_styles)
    goal = env.saved_goal if isinstance(env.saved_goal, Styles) else Styles(style_names(corpus.train))
    require(goal.names, "Transfer-v0 needs styles. Give it data=, or a run of `textenv train transfer` as tokenizer=.")
    pairs = in_other_styles(corpus.split(env.split) if corpus.train else [], goal.names)
    return env.task(corpus, pairs, goal, "style * content", examples=corpus.train or None)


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
    `render_mode`, and those of `Rewriting`.
    """

    make_task = staticmethod(transfer_task)


class TransferVectorEnv(TextVectorEnv):
    """`TransferEnv`, natively batched."""

    make_task = staticmethod(transfer_task)
