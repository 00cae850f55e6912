"""Marian's SentencePiece tokenizer in the `tokenizers` library, to which `transformers` does not convert it."""

from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from textenv.errors import require

_NEVER_CHOSEN = -1e4


def marian_backend(tokenizer: Any) -> Tokenizer:
    """It encodes with the source language's pieces, and decodes either language."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    require(not tokenizer.separate_vocabs, "A Marian model with a vocabulary for each language is not supported.")
    source = ModelProto.FromString(tokenizer.spm_source.serialized_model_proto())
    scores = {piece.piece: piece.score for piece in source.pieces}
    pieces = [
        (piece, scores.get(piece, _NEVER_CHOSEN)) for piece in tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    ]
    backend = Tokenizer(models.Unigram(pieces, tokenizer.unk_token_id))
    folding = [normalizers.Precompiled(table)] if (table := source.normalizer_spec.precompiled_charsmap) else []
    backend.normalizer = normalizers.Sequence([*folding, normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")])
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.add_special_tokens([*tokenizer.all_special_tokens, *tokenizer.supported_language_codes])
    end = tokenizer.eos_token
    backend.post_processor = processors.TemplateProcessing(f"$A {end}", None, [(end, tokenizer.eos_token_id)])
    return backend
