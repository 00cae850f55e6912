"""`textenv/Generate-v0`."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import torch

from textenv.backend.devices import resolve_device
from textenv.data import GRAMMAR, Data, load_corpus
from textenv.envs.single import TextEnv
from textenv.envs.vector import TextVectorEnv
from textenv.episodes import Episodes
from textenv.plugins import RewardLike, as_reward, parse_reward
from textenv.runs.loading import load_vocabulary, run_of
from textenv.tasks.base import Task, checked_length, fitting_length, listed
from textenv.tokenization.rows import Rows
from textenv.tokenization.vocabulary import WordVocabulary

_LENGTH_WITHOUT_DATA = 32


def generation_task(
    *,
    data: Data | None = None,
    split: str = "train",
    reward: RewardLike | str | None = None,
    tokenizer: Any = None,
    prompts: Sequence[str] | str | PathLike[str] | None = None,
    max_length: int | None = None,
    device: str | torch.device = "cpu",
) -> Task:
    """Settle an env's keywords.

    Args:
        data: Real sentences. The default is the built-in grammar, or none if there is a `tokenizer`.
        split: The part of `data` that rewards and agents see. The vocabulary always comes from `train`.
        reward: A plug-in, a function or an expression. The default is `validity` on the built-in grammar, `bleu` on
            other data, and `repetition` with no data.
        tokenizer: A run folder, a Hugging Face tokenizer or a vocabulary. The default is the words of `data`.
        prompts: Beginnings to draw from at each reset, as a list or a file.
        max_length: The most tokens in an episode, prompt and end token included. The default is the run's, or one
            that fits the data.
        device: Where the episodes and the rewards' models live.
    """
    corpus = load_corpus(GRAMMAR if data is None else data) if data is not None or tokenizer is None else None
    texts = corpus.split(split) if corpus else None
    run, train = run_of(tokenizer), corpus.train if corpus else []
    vocabulary = WordVocabulary.build(train) if tokenizer is None else load_vocabulary(run or tokenizer)
    if max_length is None and run:
        max_length = run.max_length
    elif max_length is None:
        max_length = fitting_length(Rows.of(vocabulary, train).lengths) if train else _LENGTH_WITHOUT_DATA
    checked_length(max_length)
    if reward is None:
        reward = "repetition" if corpus is None else "validity" if corpus.source == GRAMMAR else "bleu"
    reward = parse_reward(reward, run=run, data=texts) if isinstance(reward, str) else as_reward(reward)
    prompts = listed(prompts or [""], "prompts")
    starts = Episodes.from_prompts(vocabulary, prompts, max_length).to(resolve_device(device))
    vocabulary.warn_of_unknown(prompts)
    return Task(vocabulary, reward, max_length, starts, texts)


class GenerateEnv(TextEnv):
    """Write a sentence, one token a step, from nothing or from a prompt.

    ## Action space
    `Discrete(len(vocabulary))`: a token id. The special ids, such as padding, are taken as the end token, so they
    never earn anything that it would not. `action_masks()` rules them out.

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
    `render_mode` (`"ansi"`, `"human"` or `"rgb_array"`), and those of `generation_task`.
    """

    make_task = staticmethod(generation_task)


class GenerateVectorEnv(TextVectorEnv):
    """`GenerateEnv`, natively batched."""

    make_task = staticmethod(generation_task)
