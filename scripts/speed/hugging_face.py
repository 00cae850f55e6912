"""Races with Hugging Face models, against transformers' own way. Both sides have random weights, in float32."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from textenv.agents import MleSettings
from textenv.agents.agent import Agent
from textenv.agents.pretraining import Pretrainer
from textenv.data import GRAMMAR, load_pairs
from textenv.episodes import Episodes
from textenv.networks import CausalPolicy, Levels, Readability, Regressor, Seq2SeqPolicy
from textenv.pairs import demonstrations, requests
from textenv.pretrained import padded
from textenv.scripts.speed.learning import policy_of
from textenv.scripts.speed.races import Conditions, Race
from textenv.subwords import SubwordVocabulary
from textenv.vocabulary import WordVocabulary

_WORDS, _BATCH, _LENGTH = 50_000, 32, 24
_SPECIAL: Any = {"bos_token_id": 1, "eos_token_id": 1, "pad_token_id": 0}


def _sampler(model: Any, ids: Tensor, mask: Tensor) -> Callable[[], int]:
    lengths = {"min_new_tokens": _LENGTH, "max_new_tokens": _LENGTH}
    return lambda: len(model.generate(ids, attention_mask=mask, do_sample=True, top_k=0, **lengths)) * _LENGTH


def sampling_gpt2(conditions: Conditions) -> Race:
    import transformers

    config = transformers.GPT2Config(n_layer=6, vocab_size=_WORDS, **_SPECIAL)
    vocabulary, device = policy_of(torch.device("cpu"), _WORDS).vocabulary, conditions.device
    agent = Agent(CausalPolicy(vocabulary, config.to_dict()), _LENGTH, 0, device, "float32")
    start = Episodes.from_prompts(vocabulary, [""] * _BATCH, _LENGTH)
    model: Any = transformers.AutoModelForCausalLM.from_config(config).to(device).eval()
    peer = _sampler(model, *padded([[1]] * _BATCH, device))
    return Race("tokens", lambda: int(agent.write(start, 1.0).lengths.sum()), "transformers", peer)


def bart(learning: bool, conditions: Conditions) -> Race:
    """A model of bart-base's shape. Neither side has dropout, or trains the embeddings."""
    import transformers

    pairs, device = load_pairs(GRAMMAR).train[: 4 * _BATCH], conditions.device
    words = WordVocabulary.build([text for pair in pairs for text in (pair.text, pair.source)]).tokens[3:]
    vocabulary = WordVocabulary([*words, *(f"w{index}" for index in range(_WORDS - 3 - len(words)))])
    sizes = {"layers": 6, "attention_heads": 12, "ffn_dim": 3072}
    shape: Any = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.BartConfig(vocab_size=_WORDS, d_model=768, decoder_start_token_id=1, **shape, **_SPECIAL)
    policy = Seq2SeqPolicy(vocabulary, config.to_dict(), goal := Levels(Readability()))
    agent = Agent(policy, _LENGTH, 0, device, "float32")
    model: Any = transformers.AutoModelForSeq2SeqLM.from_config(config).to(device).eval()
    sources, texts = (vocabulary.encode_all(column) for column in ([p.source for p in pairs], [p.text for p in pairs]))
    if not learning:
        start, peer = (
            requests(vocabulary, goal, pairs[:_BATCH], _LENGTH + 8),
            _sampler(model, *padded(sources[:_BATCH], device)),
        )
        start = replace(start, ids=start.ids[:, :_LENGTH])
        return Race("tokens", lambda: int(agent.write(start, 1.0).lengths.sum()), "transformers", peer)
    trainer = Pretrainer(
        policy, demonstrations(vocabulary, goal, pairs, 2 * _LENGTH), MleSettings(batch_size=_BATCH), 0
    )
    model.get_input_embeddings().requires_grad_(False)
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], fused=True)

    def theirs() -> int:
        """One of the four batches."""
        labels, written = padded([[*row, 1] for row in texts[:_BATCH]], device)
        optimizer.zero_grad()
        model(*padded(sources[:_BATCH], device), labels=labels.masked_fill(~written, -100)).loss.backward()
        optimizer.step()
        return _BATCH

    return Race("pairs", lambda: _BATCH * len([trainer.update(step) for step in range(4)]), "transformers", theirs)


def estimator(conditions: Conditions) -> Race:
    """A model of the default's shape, on 512 different sentences. The peer takes them in padded batches of 32."""
    import transformers

    texts = list(dict.fromkeys(pair.text for pair in load_pairs(GRAMMAR).train))[:512]
    vocabulary, device = SubwordVocabulary.build(texts), conditions.device
    config = transformers.BertConfig(hidden_size=384, intermediate_size=1536)
    ours = Regressor(1, 6, vocabulary.to_json()["tokenizer"], config.to_dict()).to(device).eval()
    model: Any = transformers.AutoModelForSequenceClassification.from_config(config).to(device).eval()

    @torch.no_grad()
    def theirs() -> int:
        batches = (vocabulary.encode_all(texts[first : first + _BATCH]) for first in range(0, len(texts), _BATCH))
        return sum(len(model(*padded(rows, device)).logits.cpu()) for rows in batches)

    return Race("texts", lambda: len(ours.levels(texts)), "transformers", theirs)


RACES: dict[str, Callable[[Conditions], Race]] = {
    "Sampling a 6-layer GPT-2: 32 texts": sampling_gpt2,
    "Rewriting with BART: 32 texts": partial(bart, False),
    "Fine-tuning BART": partial(bart, True),
    "Estimating levels": estimator,
}
