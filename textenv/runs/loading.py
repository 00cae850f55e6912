"""What a `tokenizer=`, a `policy=` or an `estimator=` argument means."""

from os import PathLike
from pathlib import Path
from typing import Any

from torch import nn

from textenv.backend import huggingface
from textenv.backend.seeding import seeded
from textenv.errors import InputError
from textenv.networks import Goal
from textenv.policies import CausalPolicy, Policy, Seq2SeqPolicy
from textenv.policies.transformer import TransformerPolicy
from textenv.runs import Run, is_run
from textenv.tokenization.pretrained import PretrainedVocabulary
from textenv.tokenization.vocabulary import Vocabulary


def run_of(source: object) -> Run | None:
    """The run that `source` names, or None if it is an object or a Hugging Face model.

    A missing path in a folder that exists is a mistyped run. It is not looked for on the Hub.
    """
    if not isinstance(source, Run | str | PathLike):
        return None
    if isinstance(source, Run) or is_run(path := Path(source).expanduser()):
        return Run(source)
    on_hub = isinstance(source, str) and len(path.parts) in (1, 2) and not Path(path.parts[0]).exists()
    in_folder = (path / "config.json").is_file() or (path / "tokenizer.json").is_file()
    return None if on_hub or in_folder else Run(source)


def load_vocabulary(source: Any) -> Vocabulary:
    """A vocabulary as it is, a run's, or a Hugging Face tokenizer by name, by folder or as an object."""
    if isinstance(source, Vocabulary):
        return source
    return run.vocabulary if (run := run_of(source)) else PretrainedVocabulary.of(source)


def load_policy(
    source: Any,
    goal: Goal | None = None,
    vocabulary: Vocabulary | None = None,
    *,
    in_place: bool = False,
    lora: int | None = None,
) -> Policy:
    """A policy as it is, a run's, or a Hugging Face model by name, by folder or as an object.

    A model is given `goal`. One that is an object has `vocabulary`, and is left as it is unless `in_place`. With
    `lora`, the policy gets an adapter of that rank.
    """
    run, named = run_of(source), False
    if isinstance(source, Policy) or run:
        policy = run.policy() if run else source
    else:
        named = isinstance(source, str | PathLike)
        if not named and not (isinstance(source, nn.Module) and hasattr(source, "config") and vocabulary):
            raise InputError(f"Expected a run, a policy, or a Hugging Face model and its env, not {source!r:.60}.")
        config = huggingface.load("AutoConfig", source) if named else source.config
        kind = Seq2SeqPolicy if config.is_encoder_decoder else CausalPolicy
        with seeded(0):
            model = huggingface.load_model(kind.auto_class, source) if named else source
            model = model if named or in_place else huggingface.view(model)
            policy = kind(PretrainedVocabulary.of(source) if named or not vocabulary else vocabulary, model, goal)
    if lora is not None:
        if not isinstance(policy, TransformerPolicy):
            raise InputError("lora= needs a Hugging Face model as the policy.")
        policy.add_lora(lora, freshly_loaded=named)
    return policy
