"""Constrained sequential Monte Carlo against genlm-control's: `python against_genlm.py textenv|genlm`.

Run each side in an environment that has it. Both sample distilgpt2 on the condition that a text has all its keywords,
with 8 particles and exact masks, and both are given all the keyword sets at once.
"""

import asyncio
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

MODEL, PROMPT, TOKENS, PARTICLES = "distilbert/distilgpt2", "The", 16, 8
SETS = (
    "dog ball throw", "kitchen cook food", "boat river sun", "child book read", "train station wait",
    "horse field run", "rain street walk", "music room play", "tree bird morning", "road car night",
)  # fmt: skip


def with_textenv(precision: Any) -> Callable[[], list[str]]:
    import gymnasium as gym

    from textenv.agents import GuiderMPC
    from textenv.rewards import Keywords

    rows = [{"prompt": PROMPT, "keywords": words.split()} for words in SETS]
    constraint = 0 * Keywords(required=True)
    env = gym.make("textenv/Generate-v0", tokenizer=MODEL, prompts=rows, max_new_tokens=TOKENS, reward=constraint)
    controller = GuiderMPC(MODEL, env, particles=PARTICLES, candidates=1, softness=1.0, seed=0)
    controller.policy.use_precision(precision)
    return partial(controller.generate, prompt=rows)


def with_genlm() -> Callable[[], list[str]]:
    import torch
    from genlm.control import Potential, PromptedLLM, direct_token_sampler

    llm = PromptedLLM.from_name(MODEL, backend="hf")
    llm.set_prompt_from_str(PROMPT)
    places = {bytes(token): place for place, token in enumerate(llm.vocab)}
    letters = torch.tensor([bytes(token)[:1].isalnum() for token in llm.vocab] + [False])

    class HasKeywords(Potential):
        """Each keyword is one token. The mask is made in one go, as ours is."""

        def __init__(self, words: str) -> None:
            super().__init__(llm.vocab, tables=llm.tables)
            self.words = [b" " + word.encode() for word in words.split()]

        def missing(self, context: list[Any]) -> list[bytes]:
            written = set(map(bytes, context))
            return [word for word in self.words if word not in written]

        async def prefix(self, context: list[Any]) -> float:
            return 0.0 if len(self.missing(context)) <= TOKENS - len(context) else -torch.inf

        async def complete(self, context: list[Any]) -> float:
            return -torch.inf if self.missing(context) else 0.0

        async def logw_next(self, context: list[Any]) -> Any:
            missing = self.missing(context)
            weights = torch.full((len(letters),), 0.0 if len(missing) < TOKENS - len(context) else -torch.inf)
            if context and bytes(context[-1]) in self.words:
                weights[letters] = -torch.inf
            weights[[places[word] for word in missing]] = 0.0
            weights[-1] = -torch.inf if missing else 0.0
            return self.make_lazy_weights(weights)

    samplers = [direct_token_sampler(llm * HasKeywords(words)) for words in SETS]

    async def sample() -> list[str]:
        llm.model.clear_cache()
        results = await asyncio.gather(*(each.smc(PARTICLES, 0.5, TOKENS + 1) for each in samplers))
        return [
            PROMPT + b"".join(map(bytes, next(iter(each.posterior))[:-1])).decode(errors="replace") for each in results
        ]

    return partial(lambda loop: loop.run_until_complete(sample()), asyncio.new_event_loop())


def race(name: str, write: Callable[[], list[str]]) -> None:
    """The second of two runs is timed, in CPU time."""
    write()
    began, texts = time.process_time(), write()
    seconds = time.process_time() - began
    met = sum(
        set(words.split()) <= set(re.findall(r"\w+", text.lower())) for words, text in zip(SETS, texts, strict=True)
    )
    print(*map(repr, texts), f"{name}: {seconds:.1f} seconds, {met} of {len(SETS)} texts have their keywords", sep="\n")


if __name__ == "__main__":
    if sys.argv[1:] == ["genlm"]:
        race("genlm-control", with_genlm())
    else:
        for precision in ("auto", "float32"):
            race(f"textenv, {precision} precision", with_textenv(precision))
