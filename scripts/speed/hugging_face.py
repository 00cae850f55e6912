"""Speed comparisons with transformers on Hugging Face models. Both sides have random weights, in float32."""

import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from textenv.agents import MleSettings
from textenv.agents.agent import Agent
from textenv.agents.recipes.mle import Pretrainer
from textenv.agents.recipes.supervised import Batches
from textenv.backend.huggingface import padded
from textenv.data import GRAMMAR, Example, load_pairs
from textenv.episodes import Episodes
from textenv.policies import CausalPolicy, Seq2SeqPolicy
from textenv.scripts.speed.learning import policy_of
from textenv.scripts.speed.plain import sample_tokens
from textenv.scripts.speed.races import Conditions, Race
from textenv.tasks.estimators import Readability, Regressor
from textenv.tasks.levels import Levels
from textenv.tasks.pairs import demonstrations, requests
from textenv.tokenization.subwords import SubwordVocabulary
from textenv.tokenization.vocabulary import WordVocabulary

_WORDS, _BATCH, _LENGTH = 50_000, 32, 24
_SPECIAL: Any = {"bos_token_id": 1, "eos_token_id": 1, "pad_token_id": 0}


def _sampler(model: Any, ids: Tensor, mask: Tensor) -> Callable[[], int]:
    """`generate`, with a logits processor that samples, since its own `torch.multinomial` is slow on a CPU."""

    def sample(ids: Tensor, logits: Tensor) -> Tensor:
        return logits.scatter_(1, sample_tokens(logits.softmax(-1)), torch.inf)

    settings = {"max_new_tokens": _LENGTH, "do_sample": False, "logits_processor": [sample]}

    @torch.inference_mode()
    def generate() -> int:
        return len(model.generate(ids, attention_mask=mask, **settings)) * _LENGTH

    return generate


def sampling_gpt2(prompt_length: int, conditions: Conditions) -> Race:
    """Each prompt, if there are any, is shared by 8 rows."""
    import transformers

    config = transformers.GPT2Config(n_layer=6, vocab_size=_WORDS, **_SPECIAL)
    vocabulary, device = policy_of(torch.device("cpu"), _WORDS).vocabulary, conditions.device
    agent = Agent(CausalPolicy(vocabulary, config.to_dict()), _LENGTH, 0, device, "float32")
    agent.policy.graphs = True
    prompts = [" ".join(f"w{row // 8 + 4 * place}" for place in range(prompt_length)) for row in range(_BATCH)]
    start = Episodes.from_prompts(vocabulary, prompts, prompt_length + _LENGTH)
    model: Any = transformers.AutoModelForCausalLM.from_config(config).to(device).eval()
    peer = _sampler(model, *padded([[1, *ids] for ids in vocabulary.encode_all(prompts)], device))
    return Race("tokens", lambda: int(agent.write(start, 1.0).written.sum()), "transformers", peer)


def _barts(pairs: list[Example], device: torch.device) -> tuple[Agent, Levels, Any]:
    """Our agent, its goal and transformers' model, of bart-base's shape. Neither has dropout."""
    import transformers

    words = WordVocabulary.build([text for pair in pairs for text in (pair.text, pair.source)]).tokens[3:]
    vocabulary = WordVocabulary([*words, *(f"w{index}" for index in range(_WORDS - 3 - len(words)))])
    sizes = {"layers": 6, "attention_heads": 12, "ffn_dim": 3072}
    shape: Any = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.BartConfig(vocab_size=_WORDS, d_model=768, decoder_start_token_id=1, **shape, **_SPECIAL)
    policy = Seq2SeqPolicy(vocabulary, config.to_dict(), goal := Levels(Readability()))
    model: Any = transformers.AutoModelForSeq2SeqLM.from_config(config)
    return Agent(policy, _LENGTH, 0, device, "float32"), goal, model.to(device).eval()


def rewriting_bart(conditions: Conditions) -> Race:
    pairs, device = load_pairs(GRAMMAR).train[:_BATCH], conditions.device
    agent, goal, model = _barts(pairs, device)
    vocabulary = agent.policy.vocabulary
    start = requests(vocabulary, goal, pairs, _LENGTH + 8)
    start = replace(start, ids=start.ids[:, :_LENGTH])
    peer = _sampler(model, *padded(vocabulary.encode_all([pair.source for pair in pairs]), device))
    return Race("tokens", lambda: int(agent.write(start, 1.0).lengths.sum()), "transformers", peer)


def fine_tuning_bart(conditions: Conditions) -> Race:
    """Both sides take the same two batches, freeze the embeddings, project only real tokens and clip the gradient."""
    pairs, device = load_pairs(GRAMMAR).train[: 2 * _BATCH], conditions.device
    agent, goal, model = _barts(pairs, device)
    vocabulary = agent.policy.vocabulary
    real = demonstrations(vocabulary, goal, pairs, 2 * _LENGTH)
    trainer = Pretrainer(agent.policy, real, MleSettings(batch_size=_BATCH), 0)
    batches = Batches(real.lengths + real.source_lengths, _BATCH, 0)
    sources, texts = (vocabulary.encode_all(column) for column in ([p.source for p in pairs], [p.text for p in pairs]))
    model.get_input_embeddings().requires_grad_(False)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-4, fused=True)

    def ours() -> int:
        for step in range(batches.per_epoch):
            trainer.update(step)
        return len(pairs)

    def theirs() -> int:
        for step in range(batches.per_epoch):
            rows = batches[step][0].tolist()
            labels, written = padded([[*texts[row], 1] for row in rows], device)
            inputs = functional.pad(labels, (1, -1), value=1)
            outputs = model.model(*padded([sources[row] for row in rows], device), inputs, use_cache=False)
            optimizer.zero_grad()
            functional.cross_entropy(model.lm_head(outputs.last_hidden_state[written]), labels[written]).backward()
            torch.nn.utils.clip_grad_norm_(trained, 5.0, foreach=True)
            optimizer.step()
        return len(pairs)

    return Race("pairs", ours, "transformers", theirs)


def estimator(conditions: Conditions) -> Race:
    """A model of the default's shape, on 512 different sentences. Both sides sort them by length."""
    import transformers

    texts = list(dict.fromkeys(pair.text for pair in load_pairs(GRAMMAR).train))[:512]
    vocabulary, device = SubwordVocabulary.build(texts), conditions.device
    config = transformers.BertConfig(hidden_size=384, intermediate_size=1536)
    ours = Regressor(1, 6, vocabulary.to_json()["tokenizer"], config.to_dict()).to(device).eval()
    model: Any = transformers.AutoModelForSequenceClassification.from_config(config).to(device).eval()

    @torch.inference_mode()
    def theirs() -> int:
        rows, size = sorted(vocabulary.encode_all(texts), key=len), 64 if device.type == "cpu" else len(texts)
        batches = (rows[first : first + size] for first in range(0, len(rows), size))
        return sum(len(model(*padded(batch, device)).logits.cpu()) for batch in batches)

    return Race("texts", lambda: len(ours.levels(texts)), "transformers", theirs)


def paragraphs(tenfold: bool, conditions: Conditions) -> Race:
    """A small Transformer rewrites paragraphs of five sentences, with a word list and no new facts, to full length."""
    sentences = list(dict.fromkeys(pair.source for pair in load_pairs(GRAMMAR).train))[:500]
    vocabulary, texts = SubwordVocabulary.build(sentences), [" ".join(sentences[first::100]) for first in range(100)]
    words = {word: float(len(word) // 3) for word in re.findall("[a-z]+", " ".join(sentences))}

    def agent_for(goal: Levels) -> Agent:
        policy = Seq2SeqPolicy.from_scratch(vocabulary, goal, 2 * _LENGTH, 128)
        policy.network.final_logits_bias[:, vocabulary.eos_id] = -30
        return Agent(policy, 2 * _LENGTH, 0, conditions.device, "float32")

    agent, free = (
        agent_for(Levels(Readability(), words=words, facts=True, by_sentence=True)),
        agent_for(Levels(Readability())),
    )
    warnings.filterwarnings("ignore", ".*ran to max_length")

    def rewrite(count: int) -> int:
        return len(agent.rewrite(texts[:count], 1))

    if tenfold:
        return Race("paragraphs", partial(rewrite, 100), "a tenth of it", partial(rewrite, 10))
    return Race(
        "paragraphs",
        partial(rewrite, 100),
        "bare sentences",
        lambda: len(free.generate(source=sentences, target=1)) / 5,
    )


RACES: dict[str, Callable[[Conditions], Race]] = {
    "Sampling a 6-layer GPT-2: 32 texts": partial(sampling_gpt2, 0),
    "Sampling a 6-layer GPT-2: 64-token prompts, each for 8 texts": partial(sampling_gpt2, 64),
    "Rewriting with BART: 32 texts": rewriting_bart,
    "Simplifying 100 paragraphs": partial(paragraphs, False),
    "Simplifying ten times the paragraphs": partial(paragraphs, True),
    "Fine-tuning BART": fine_tuning_bart,
    "Estimating levels": estimator,
}
