"""Generation: write a text, unconditionally or from a prompt."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from textenv.backend.huggingface import settings_of
from textenv.data import GRAMMAR, load_corpus
from textenv.data.prompts import Row, load_rows, to_rows
from textenv.episodes import Episodes
from textenv.errors import InputError, require
from textenv.policies import Policy
from textenv.runs.loading import run_of
from textenv.tasks.base import MAX_LENGTH, Task, checked_length
from textenv.tokenization.rows import Rows
from textenv.tokenization.stopping import StopStrings

_NEW_TOKENS_AFTER_LONG_PROMPTS = 64


class GenerationTask(Task):
    """The task of `Generate-v0`. It takes the keywords of `Task`, and these.

    Args:
        prompts: What episodes are drawn from: strings, message lists, or rows with a `prompt` and any other columns,
            as a list, a DataFrame, a `datasets.Dataset`, a file or a named set, of which `split` is used.
        max_new_tokens: The most tokens in a completion. With it, the default `max_length` fits the prompts.
        stop: Strings that end an episode.
        chat: Put each string prompt to the model as a user's message.
        encoder_decoder: Whether prompts are an encoder's to read. The default is as the `tokenizer`'s model is.
    """

    load_data = staticmethod(load_corpus)

    def __init__(
        self,
        *,
        prompts: Any = None,
        max_new_tokens: int | None = None,
        stop: str | Sequence[str] | None = None,
        chat: bool | None = None,
        encoder_decoder: bool | None = None,
        **keywords: Any,
    ) -> None:
        run = run_of(tokenizer := keywords.get("tokenizer"))
        saved = run.record.get("env", {}) if run else {}
        if encoder_decoder is None:
            config = None if run else settings_of("AutoConfig", tokenizer)
            encoder_decoder = bool(config and config.is_encoder_decoder) or saved.get("encoder_decoder", False)
        self.encoder_decoder, self._fixed_length = encoder_decoder, keywords.get("max_length") is not None
        self.max_new_tokens = saved.get("max_new_tokens") if max_new_tokens is None else max_new_tokens
        valid = self.max_new_tokens is None or (
            isinstance(self.max_new_tokens, int) and 1 <= self.max_new_tokens < MAX_LENGTH
        )
        require(valid, f"max_new_tokens is from 1 to {MAX_LENGTH - 1}, not {max_new_tokens!r}.")
        self.chat = saved.get("chat", False) if chat is None else chat
        self.rows = (
            [] if prompts is None else self._as_asked(load_rows(prompts, "prompt", keywords.get("split", "train")))
        )
        super().__init__(**keywords)
        stop = saved.get("stop") if stop is None else stop
        self.stop = StopStrings(self.vocabulary, stop) if stop else None

    @property
    def default_reward(self) -> str:
        return "validity" if self.corpus.source == GRAMMAR else "bleu" if self.examples else "repetition"

    def steering_reward(self, policy: Policy) -> str:
        return "guider" if hasattr(policy, "guider") else "discriminator"

    def saved_keywords(self) -> dict[str, Any]:
        keywords = {name: getattr(self, name) for name in ("max_new_tokens", "chat", "encoder_decoder")}
        return keywords | {"stop": self.stop and self.stop.strings}

    def default_length(self) -> int:
        """With `max_new_tokens`, there is room for a prompt a quarter longer than any so far."""
        usual, longest = super().default_length(), self._longest(self.rows)
        if (
            self.max_new_tokens is None
            and not self.run
            and not self.examples
            and (longest >= usual or self.encoder_decoder)
        ):
            self.max_new_tokens = _NEW_TOKENS_AFTER_LONG_PROMPTS
        if self.max_new_tokens is None:
            return usual
        needed = self._length_for(longest)
        return max(needed, min(self._length_for(int(1.25 * longest)), MAX_LENGTH), usual * (not self.rows))

    def pose(self, examples: Any, target: Any = None, *, fit: bool = False) -> Episodes:
        rows, new = self._as_asked(to_rows(examples, "prompt")), self.max_new_tokens
        prompts, length = [row["prompt"] for row in rows], self.max_length
        if new and fit:
            length = checked_length(self._length_for(self._longest(rows)))
        if self.encoder_decoder:
            require(all(isinstance(each, str) for each in prompts), "An encoder-decoder's prompts are strings.")
            starts = Episodes.from_prompts(self.vocabulary, [""] * len(rows), length).rewriting(
                prompts, length, exact=True
            )
        else:
            starts = Episodes.from_prompts(self.vocabulary, prompts, length)
        if new and not self._fixed_length and (longest := int(starts.lengths.max())) + new > length:
            raise InputError(
                f"A prompt has {longest} tokens. With {new} new ones, it needs max_length={longest + new}."
            )
        return self._limited(starts.with_examples(rows))

    def all_starts(self) -> Episodes:
        self.vocabulary.warn_of_unknown(row["prompt"] for row in self.rows if isinstance(row["prompt"], str))
        return self.pose(self.rows or [""]) if self.rows or not self.encoder_decoder else self.blank(0)

    def blank(self, count: int) -> Episodes:
        empty = Episodes.from_prompts(self.vocabulary, [""] * count, self.max_length).with_examples([{}] * count)
        return self._limited(replace(empty, sources=empty.ids.clone() if self.encoder_decoder else None)).to(
            self.device
        )

    def real(self) -> Episodes:
        require(
            not self.encoder_decoder, "An encoder-decoder has no real episodes here, so it takes no `mle` or `ramp`."
        )
        return super().real()

    def _as_asked(self, rows: list[Row]) -> list[Row]:
        def message(row: Row) -> Row:
            return row | {"prompt": [{"role": "user", "content": row["prompt"]}]}

        return [message(row) if self.chat and isinstance(row["prompt"], str) else row for row in rows]

    def _limited(self, starts: Episodes) -> Episodes:
        if not self.max_new_tokens and not self.stop:
            return starts
        limits = (starts.lengths + (self.max_new_tokens or starts.seq_len)).clamp(max=starts.seq_len)
        return replace(starts, limits=limits, stop=self.stop)

    def _longest(self, rows: list[Row]) -> int:
        return int(Rows.of(self.vocabulary, [row["prompt"] for row in rows], prompts=True).lengths.max(initial=0))

    def _length_for(self, prompt: int) -> int:
        new = self.max_new_tokens or 1
        return max(prompt + 1, new) if self.encoder_decoder else prompt + new
