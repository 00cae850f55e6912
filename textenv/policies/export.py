"""A policy as a folder that `transformers` opens with `from_pretrained`."""

from copy import deepcopy
from pathlib import Path

from textenv.errors import InputError, require
from textenv.policies import adapters
from textenv.policies.base import Policy
from textenv.policies.transformer import TransformerPolicy
from textenv.tokenization.pretrained import PretrainedVocabulary
from textenv.tokenization.vocabulary import Vocabulary


def export(policy: Policy, vocabulary: Vocabulary, folder: Path, max_new_tokens: int | None, max_length: int) -> None:
    """Write the model with any adapter merged in, its tokenizer, and settings under which it generates as `policy`."""
    from transformers import GenerationConfig

    if not isinstance(policy, TransformerPolicy):
        raise InputError("Only a Hugging Face model can be exported. Use `save` for this policy.")
    require(
        not policy.goal, "transformers cannot be told this policy's targets, so it would write otherwise. Use `save`."
    )
    if not isinstance(vocabulary, PretrainedVocabulary):
        raise InputError(
            "This policy has no tokenizer settings, or is from before format 3 and reads an end token before each "
            "prompt. `agent.policy.model.save_pretrained` writes its weights alone."
        )
    model = deepcopy(policy.model).float()
    model = model.merge_and_unload() if adapters.has_adapter(model) else model
    rows, ends = len(model.get_output_embeddings().weight), [vocabulary.eos_id, *vocabulary.other_end_ids]
    model.generation_config = GenerationConfig(
        bos_token_id=vocabulary.start_id,
        eos_token_id=ends,
        pad_token_id=vocabulary.pad_id if vocabulary.pad_id < rows else ends[0],
        decoder_start_token_id=model.config.decoder_start_token_id if policy.reads_sources else None,
        forced_bos_token_id=next(iter(forced := getattr(policy, "forced", [])), None),
        suppress_tokens=[
            i for i in (*vocabulary.special_ids, *range(len(vocabulary), rows)) if i < rows and i not in forced
        ],
        max_new_tokens=max_new_tokens and max_new_tokens + len(forced),
        max_length=None if max_new_tokens else max_length + policy.reads_sources + len(forced),
    )
    model.save_pretrained(folder)
    vocabulary.to_transformers().save_pretrained(folder)
