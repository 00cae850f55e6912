"""`textenv/Generate-v0`."""

from textenv.envs.single import TextEnv
from textenv.envs.vector import TextVectorEnv
from textenv.tasks import GenerationTask


class GenerateEnv(TextEnv):
    """Write a sentence, one token a step, from nothing or from a prompt.

    ## Action space
    `Discrete(len(vocabulary))`: a token id. The special ids, such as padding, are taken as the end token, so they
    never earn anything that it would not. `action_masks()` rules them out, and any token that a constraint
    forbids.

    ## Observation space
    `Box(0, len(vocabulary) - 1, (max_length,), int64)`: the prompt, the tokens written so far, then padding.

    ## Rewards
    Dense plug-ins pay at each step. Terminal ones, and products with one, pay at the last.

    ## Start
    From `reset(options={"prompt": ...})`, or else from one of `prompts`, or else from nothing.

    ## End
    At the end token or at `max_length` tokens. Both are `terminated`, since the text has been scored. The last `info`
    has `text`, its `length` in tokens, `reward_terms` by name, and `token_rewards` in line with the observation.

    ## Arguments
    `render_mode` (`"ansi"`, `"human"` or `"rgb_array"`), and those of `GenerationTask`.
    """

    task_class = GenerationTask


class GenerateVectorEnv(TextVectorEnv):
    """`GenerateEnv`, natively batched."""

    task_class = GenerationTask
