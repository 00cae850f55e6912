import os
import random
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from simulated_cuda import SimulatedCuda

from textenv.agents import (
    GenerateSettings,
    MleSettings,
    SimplifySettings,
    TransferSettings,
    train_generate,
    train_simplify,
    train_transfer,
)
from textenv.data import Corpus, load_corpus, load_pairs


@pytest.fixture
def simulated_cuda(monkeypatch):
    with SimulatedCuda(monkeypatch) as cuda:
        yield cuda


@pytest.fixture(autouse=True)
def _cuda(request):
    if request.node.get_closest_marker("cuda") and not torch.cuda.is_available():
        request.getfixturevalue("simulated_cuda")


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    """An agent that is given no seed gets a repeatable one."""
    torch.manual_seed(0)
    monkeypatch.setattr("secrets.randbits", random.Random(0).getrandbits)


@pytest.fixture(scope="session")
def public_data():
    """The download cache, if it holds the public sets."""
    folder = Path(os.environ.get("TEXTENV_DATA", "no such folder"))
    if not (folder / "coco").is_dir():
        pytest.skip("TEXTENV_DATA does not hold the public data")
    return folder


@pytest.fixture(scope="session")
def corpus():
    """The grammar's short captions of three places: about 130 words."""
    places = ("kitchen.", "garden.", "library.")
    grammar = load_corpus("grammar")
    splits = (grammar.train, grammar.validation, grammar.test)
    return Corpus(*([text for text in split if text.endswith(places) and " near " not in text] for split in splits))


@pytest.fixture(scope="session")
def tiny():
    rl = replace(GenerateSettings().rl, batch_size=16, ramp=2)
    mle = MleSettings(steps=150, learning_rate=0.01, weight_decay=0.01)
    return GenerateSettings(width=64, dropout=0.1, discriminator_steps=20, rl_steps=3, mle=mle, rl=rl)


@pytest.fixture(scope="session")
def run(tmp_path_factory, corpus, tiny):
    """A guided run that has half learned `corpus`. No test may change it."""
    return train_generate(tmp_path_factory.mktemp("run"), corpus, tiny, device="cpu")


@pytest.fixture(scope="session")
def language_model(tmp_path_factory, run):
    """The folder of a tiny GPT-2 with random weights, so that no test needs a download."""
    import tokenizers
    import transformers

    folder, ids = tmp_path_factory.mktemp("gpt2"), {token: index for index, token in enumerate(run.vocabulary.tokens)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, unk_token="<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<eos>").save_pretrained(folder)
    config = transformers.GPT2Config(vocab_size=len(ids), n_embd=8, n_layer=1, n_head=1, bos_token_id=1, eos_token_id=1)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def models(tmp_path_factory, corpus):
    """Folders of tiny Hugging Face models with random weights, by kind."""
    import tokenizers
    import transformers

    from textenv.tokenization.subwords import SubwordVocabulary

    backend = tokenizers.Tokenizer.from_str(SubwordVocabulary.build(corpus.train, 500).to_json()["tokenizer"])
    backend.add_special_tokens(["<s>"])
    size, start = backend.get_vocab_size(), backend.token_to_id("<s>")
    shared = {"vocab_size": size, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 1}
    small = shared | {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    bart = {f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")}
    t = transformers
    kinds = {
        "gpt2": t.GPT2LMHeadModel(t.GPT2Config(n_embd=32, n_layer=2, n_head=2, initializer_range=0.2, **shared)),
        "llama": t.LlamaForCausalLM(t.LlamaConfig(initializer_range=0.2, **small)),
        "bart": t.BartForConditionalGeneration(t.BartConfig(d_model=32, init_std=0.2, **bart, **shared)),
        "t5": t.T5ForConditionalGeneration(
            t.T5Config(d_model=32, d_kv=8, d_ff=32, num_layers=2, num_heads=2, decoder_start_token_id=0, **shared)
        ),
        "bert": t.BertForSequenceClassification(t.BertConfig(id2label={0: "NEGATIVE", 1: "POSITIVE"}, **small)),
    }
    folders = {}
    for kind, model in kinds.items():
        folders[kind] = str(tmp_path_factory.mktemp(kind))
        opened = kind in ("llama", "bart", "bert")
        backend.post_processor = tokenizers.processors.TemplateProcessing(
            "<s> $A" if opened else "$A", None, [("<s>", start)]
        )
        special = {"eos_token": "<eos>"} | ({} if kind == "gpt2" else {"pad_token": "<pad>"})
        t.PreTrainedTokenizerFast(tokenizer_object=backend, **special).save_pretrained(folders[kind])
        model.save_pretrained(folders[kind])
    return folders


CHAT_TEMPLATE = (
    "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory, models):
    """The folder of a tiny Llama with a chat template, two end tokens and an added `<answer>` token."""
    import transformers

    folder, tokenizer = tmp_path_factory.mktemp("chat"), transformers.AutoTokenizer.from_pretrained(models["llama"])
    tokenizer.add_tokens(["<turn>", "<end>", "<answer>"], special_tokens=True)
    tokenizer.chat_template = CHAT_TEMPLATE
    config = transformers.AutoConfig.from_pretrained(models["llama"], vocab_size=len(tokenizer))
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.generation_config.eos_token_id = [tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids("<end>")]
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def pairs():
    """The grammar's simplifications in one place."""
    grammar = load_pairs("grammar")
    splits = (grammar.train, grammar.validation, grammar.test)
    return Corpus(*([pair for pair in split if "kitchen" in pair.text] for split in splits))


@pytest.fixture(scope="session")
def simplifier(tmp_path_factory, pairs):
    """A small Transformer that has learned `pairs`. No test may change it."""
    mle = MleSettings(steps=250, batch_size=16, learning_rate=0.005)
    settings = SimplifySettings(model="transformer", width=48, reward="difficulty + 0.2 * sari", mle=mle, rl_steps=2)
    return train_simplify(tmp_path_factory.mktemp("simplifier"), pairs, settings, device="cpu")


@pytest.fixture(scope="session")
def styles():
    """Three styles that differ in one word."""
    moods = {"glad": ("lovely", "great"), "cross": ("awful", "nasty"), "bored": ("dull", "bland")}
    things, places = ["soup", "tea", "bread", "cake", "rice", "fish"], ["Rome", "Oslo", "Lima", "Kiev", "Bern"]
    return {
        style: [f"the {thing} in {place} was {word}." for thing in things for place in places for word in words]
        for style, words in moods.items()
    }


@pytest.fixture(scope="session")
def transferrer(tmp_path_factory, styles):
    """A small Transformer that has learned `styles`. No test may change it."""
    mle = MleSettings(steps=250, batch_size=32, learning_rate=0.005)
    settings = TransferSettings(model="transformer", width=48, reward="style * content", mle=mle, rl_steps=2)
    return train_transfer(tmp_path_factory.mktemp("transferrer"), styles, settings, device="cpu")
