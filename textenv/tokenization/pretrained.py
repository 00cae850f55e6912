"""A Hugging Face model's tokenizer, which encodes prompts and chats as `transformers` does."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import Any, Self

from tokenizers import Tokenizer

from textenv.backend import huggingface
from textenv.errors import InputError, require
from textenv.tokenization.marian import marian_backend
from textenv.tokenization.subwords import SubwordVocabulary, plain_tokenizer

_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_ESCAPE = "\U0010fffd"
"""A private character. It is put inside each control token's name in a message, until the template has been split."""


class PretrainedVocabulary(SubwordVocabulary):
    """Only the tokens with a role, such as padding, are masked. Other added tokens, such as `<answer>`, are text.

    Args:
        tokenizer: Its JSON.
        eos_id: The tokenizer's end token.
        pad_id: The padding. If the tokenizer has none apart from its end tokens, it is one id past the others.
        other_end_ids: The other ids at which the model's `generate` stops.
        roles: The special tokens by role, such as `bos_token`.
        chat_template: Its Jinja source, if it has one.
    """

    exact_prompts = True

    def __init__(
        self,
        tokenizer: str,
        eos_id: int,
        pad_id: int,
        other_end_ids: Sequence[int],
        roles: dict[str, str],
        chat_template: str | None,
    ) -> None:
        super().__init__(tokenizer, eos_id, pad_id)
        self.other_end_ids, self.roles, self.chat_template = tuple(other_end_ids), roles, chat_template
        masked: set[Any] = {pad_id, *self.opening, *map(self._tokenizer.token_to_id, roles.values())}
        self.special_ids = tuple(sorted(masked - {None, eos_id, *other_end_ids}))

    @classmethod
    def of(cls, tokenizer: Any) -> Self:
        """From a model's name or folder, or from a transformers tokenizer."""
        if isinstance(tokenizer, str | PathLike):
            tokenizer = huggingface.load("AutoTokenizer", tokenizer)
        marian = type(tokenizer).__name__ == "MarianTokenizer"
        backend = marian_backend(tokenizer) if marian else getattr(tokenizer, "backend_tokenizer", None)
        require(backend, f"{type(tokenizer).__name__} is not a Hugging Face tokenizer that `tokenizers` can run.")
        backend = plain_tokenizer(backend.to_str())  # type: ignore[union-attr]
        eos_id, size = (
            tokenizer.sep_token_id if tokenizer.eos_token_id is None else tokenizer.eos_token_id,
            backend.get_vocab_size(),
        )
        require(eos_id is not None, "This tokenizer has no end token. Set its eos_token.")
        stops = getattr(huggingface.settings_of("GenerationConfig", tokenizer), "eos_token_id", None) or []
        others = sorted({index for index in (stops if isinstance(stops, list) else [stops]) if index < size} - {eos_id})
        pad_id = size if tokenizer.pad_token_id in (None, eos_id, *others) else tokenizer.pad_token_id
        roles = {role: str(token) for role in _ROLES if (token := tokenizer.special_tokens_map.get(role))}
        template = tokenizer.get_chat_template() if tokenizer.chat_template else None
        return cls(backend.to_str(), eos_id, pad_id, others, roles, template)

    @property
    def start_id(self) -> int:
        """What a causal model reads before a text that has no prompt."""
        bos = self._tokenizer.token_to_id(self.roles.get("bos_token", ""))
        return self.opening[0] if self.opening else self.eos_id if bos is None else bos

    def encode_prompts(self, prompts: Sequence[Any]) -> list[list[int]]:
        """A string may hold control tokens, as one made by a chat template does. A message's content is only text."""
        strings = iter(self._with_controls.encode_batch_fast([each for each in prompts if isinstance(each, str)]))
        rows = [
            next(strings).ids * bool(each) if isinstance(each, str) else self._encode_chat(each) for each in prompts
        ]
        for prompt, row in zip(prompts, rows, strict=True):
            require(self.pad_id not in row, f"The prompt {prompt!r:.60} holds the padding token. Take that out.")
        # A template may have put in the first token that the tokenizer adds.
        return [row[1:] if self.opening and row[:2] == 2 * self.opening else row for row in rows]

    def decode_prompt(self, ids: Sequence[int]) -> str:
        opened = list(ids[:1]) == self.opening
        return self._tokenizer.decode(list(ids[opened:]), skip_special_tokens=False)

    def to_transformers(self) -> Any:
        """The same tokenizer, for `save_pretrained`."""
        from transformers import PreTrainedTokenizerFast

        backend, inputs = Tokenizer.from_str(self._json), ["input_ids", "attention_mask"]
        return PreTrainedTokenizerFast(
            tokenizer_object=backend, chat_template=self.chat_template, model_input_names=inputs, **self.roles
        )

    def to_json(self) -> dict[str, Any]:
        more = {"other_end_ids": self.other_end_ids, "roles": self.roles, "chat_template": self.chat_template}
        return super().to_json() | more

    @cached_property
    def fingerprint(self) -> str:
        """Ids mean the same whatever the template, so a run of an earlier format fits an env of its model's name."""
        return SubwordVocabulary(self._json, self.eos_id, self.pad_id).fingerprint

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), tuple(self.to_json().values())

    @cached_property
    def _with_controls(self) -> Tokenizer:
        tokenizer = plain_tokenizer(self._json)
        tokenizer.encode_special_tokens = False
        return tokenizer

    @cached_property
    def _controls(self) -> re.Pattern[str]:
        names = sorted((str(self._tokenizer.id_to_token(index)) for index in self._reserved), key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, names))})")

    def _encode_chat(self, messages: Any) -> list[int]:
        from jinja2 import TemplateError
        from transformers.utils.chat_template_utils import render_jinja_template

        valid = isinstance(messages, list) and messages and all(map(_is_message, messages))
        require(
            valid, f"A prompt is a string, or a list of dicts with a role and a text content, not {messages!r:.60}."
        )
        require(self.chat_template, "This tokenizer has no chat template, so give its prompts as strings.")
        escaped = [each | {"content": self._controls.sub(_escaped, each["content"])} for each in messages]
        prefilled = messages[-1]["role"] == "assistant"
        options: Any = {"add_generation_prompt": not prefilled, "continue_final_message": prefilled, **self.roles}
        try:
            text = render_jinja_template([escaped], chat_template=self.chat_template, **options)[0][0]
        except TemplateError as error:
            raise InputError(f"The chat template refuses {messages!r:.60}: {error}") from error
        if escaped == messages:
            return self._with_controls.encode(text, add_special_tokens=False).ids
        parts = enumerate(self._controls.split(text))
        rows = (
            [self._tokenizer.token_to_id(x)] if odd % 2 else self.encode(x.replace(_ESCAPE, "")) for odd, x in parts
        )
        return [index for row in rows for index in row if index is not None]


def _is_message(message: object) -> bool:
    return isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))


def _escaped(control: re.Match[str]) -> str:
    return control[0][:1] + _ESCAPE + control[0][1:]
