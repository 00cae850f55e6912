import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from textenv.agents import GenerateSettings, MleSettings, train_generate
from textenv.data import Corpus, load_corpus


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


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
