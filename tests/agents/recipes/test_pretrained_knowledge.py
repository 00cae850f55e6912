"""The guider GAN with a Hugging Face model as the policy, as the word vectors, or as the rewards' features."""

from dataclasses import replace

import gymnasium as gym
import pytest
import torch
import transformers
from torch.testing import assert_close

from textenv.agents import GenerateSettings, GuiderMPC, MleSettings, Reinforce, train_generate
from textenv.agents.recipes import phases
from textenv.agents.recipes.adversaries import contrastive_loss
from textenv.data import Corpus, load_corpus
from textenv.episodes import Episodes
from textenv.errors import InputError
from textenv.networks.word_vectors import built_on, word_vectors
from textenv.policies.features import FrozenFeatures
from textenv.rewards import Discriminator, GuiderMatching


@pytest.fixture(scope="module")
def brief(tiny):
    return replace(tiny, width=8, mle=MleSettings(steps=3), discriminator_steps=3, guider_steps=3, rl_steps=1)


@pytest.fixture(scope="module")
def gated(tmp_path_factory, corpus, brief, models):
    settings = replace(brief, model=models["gpt2"], mle=MleSettings(steps=10, learning_rate=0.02))
    return train_generate(tmp_path_factory.mktemp("gated"), corpus, settings, device="cpu")


def test_a_gated_model_is_its_head_on_the_gated_hidden_state(gated, corpus):
    policy, vocabulary = gated.policy(), gated.vocabulary
    real = Episodes.from_texts(vocabulary, corpus.test[:1])
    inputs = torch.cat([torch.tensor([[vocabulary.eos_id]]), real.ids[:, :-1]], dim=1)
    model, start = policy.decoder.model, torch.tensor([[policy.decoder.start_id]])
    hidden = model.transformer(torch.cat([start, inputs[:, 1:]], dim=1)).last_hidden_state
    gate = policy.gate(policy.guider(inputs, policy.guider.start(torch.zeros(1, 0)))[1])
    logits = model.lm_head(hidden * gate).masked_fill(policy.special[: model.config.vocab_size], -torch.inf)
    assert (gate - 1).abs().max() > 0.01
    expected = logits.log_softmax(2).gather(2, real.ids[..., None])[..., 0]
    assert_close(policy.log_probs(real, policy.prior(1)), expected, atol=1e-4, rtol=0)


def test_a_gated_model_decodes_as_it_scores(gated):
    agent = Reinforce.load(gated, device="cpu")
    start = Episodes.from_prompts(gated.vocabulary, ["", "a cook", "two happy cooks are"], gated.max_length)
    written = agent.write(start, 0.0)
    best = agent.policy.all_logits(agent.policy.hidden_states(written, agent.policy.prior(3))).argmax(2)
    assert torch.equal(best[written.written], written.ids[written.written])


def test_the_rewards_work_in_any_env_with_the_vocabulary_and_step_as_they_score(gated, models):
    reward = GuiderMatching(gated) + Discriminator(gated)
    envs = gym.make_vec("textenv/Generate-v0", 3, tokenizer=models["gpt2"], max_length=6, reward=reward)
    ids = torch.randint(5, 100, (3, 6))
    envs.reset(seed=0)
    stepped = torch.stack([torch.as_tensor(envs.step(column.numpy())[1]) for column in ids.T], dim=1).float()
    whole = replace(Episodes.from_prompts(gated.vocabulary, [""] * 3, 6), ids=ids, lengths=torch.full((3,), 6))
    assert_close(stepped, reward.score(whole).step_rewards, atol=1e-4, rtol=0)
    guider = GuiderMatching(gated, centred=False)
    assert_close(guider.network.rewards(whole), guider.score(whole).step_rewards, atol=2e-3, rtol=0)
    assert Reinforce(envs, models["gpt2"]).update().figures["reward/guider"] != 0
    assert len(GuiderMPC(gated, particles=2).generate(2)) == 2


def test_features_in_the_models_own_vocabulary_are_its_hidden_states(gated, corpus, models):
    real = Episodes.from_texts(gated.vocabulary, corpus.test[:8])
    features = FrozenFeatures.from_pretrained(models["gpt2"], real)
    inputs = torch.nn.functional.pad(real.ids * real.written, (1, 0), value=features.trunk.start_id)
    hidden = transformers.AutoModel.from_pretrained(models["gpt2"])(inputs).last_hidden_state[:, 1:][real.written]
    expected = (hidden - hidden.mean(0)) / (hidden.std(0, correction=0) + 1e-3)
    assert_close(features.of(real)[:, 1:][real.written], expected, atol=5e-3, rtol=0)


@pytest.mark.parametrize("features", ["none", "llama"])
def test_both_rewards_learn_to_prefer_real_text_to_the_policys(corpus, brief, models, tmp_path, features):
    steps = {"discriminator_steps": 60, "guider_steps": 60, "rl_steps": 0}
    settings = replace(brief, width=32, features=models.get(features, features), **steps)
    run = train_generate(tmp_path, corpus, settings, device="cpu")
    real = Episodes.from_texts(run.vocabulary, corpus.test)
    texts = Reinforce.load(run, device="cpu").generate(len(real))
    cut = [" ".join(fake.split()[: len(text.split())]) + "." for fake, text in zip(texts, corpus.test, strict=True)]
    fake = Episodes.from_texts(run.vocabulary, cut)  # As long as the real ones, so that length gives nothing away.
    for reward in (GuiderMatching(run), Discriminator(run)):
        assert (reward.score(real).total > reward.score(fake).total).float().mean() > 0.8


def test_the_contrastive_loss_is_the_mean_over_all_pairs():
    real, fake = torch.randn(3), torch.randn(4)
    assert_close(contrastive_loss(real, fake), sum(-(2 * (a - b)).sigmoid().log() for a in real for b in fake) / 12)


def test_a_saved_agent_keeps_the_rewards_guider(gated, corpus, tmp_path):
    Reinforce.load(gated).save(tmp_path)
    real = Episodes.from_texts(gated.vocabulary, corpus.test)
    expected = GuiderMatching(gated).score(real).total
    assert not torch.equal(expected, GuiderMatching(gated.policy()).score(real).total)
    assert torch.equal(GuiderMatching(tmp_path).score(real).total, expected)
    assert torch.equal(GuiderMPC(tmp_path, device="cpu").reward.score(real).total, expected)


def test_what_one_word_learns_carries_over_to_a_word_with_the_same_vector():
    embedding, vectors = torch.nn.Embedding(3, 4), torch.tensor([[1.0, 0], [1, 0], [0, 1]])
    with built_on(vectors, [embedding]):
        before = embedding.weight.detach().clone()
        embedding(torch.tensor(0)).sum().backward()
        torch.optim.SGD(embedding.parameters(), 0.1).step()
    assert list(embedding.state_dict()) == ["weight"]
    assert (embedding.weight != before).all(1).tolist() == [True, True, False]


def test_a_words_vector_is_the_mean_of_its_pieces(run, models):
    tokenizer = transformers.AutoTokenizer.from_pretrained(models["gpt2"])
    table = transformers.AutoModel.from_pretrained(models["gpt2"]).wte.weight
    words = run.vocabulary.tokens[10:13]
    a, b, c = (table[tokenizer.encode(" " + word, add_special_tokens=False)].mean(0) for word in words)
    # Each is centred and scaled, so the differences of the three lie in their span.
    span = word_vectors(run.vocabulary, models["gpt2"])[10:13].T
    gaps = torch.stack([a - b, b - c], dim=1).detach()
    assert_close(span @ torch.linalg.lstsq(span, gaps).solution, gaps, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("setting", "stop"), [("word_vectors", "mle"), ("model", "guider"), ("model", "mle"), ("features", "contrast")]
)
def test_a_resumed_run_ends_as_an_unbroken_one(corpus, brief, models, tmp_path, monkeypatch, setting, stop):
    def interrupt(progress):
        if (progress.phase, progress.step) == (stop, 3):
            raise KeyboardInterrupt

    monkeypatch.setattr(phases, "CHECKPOINT_EVERY", 2)
    settings = replace(brief, mle=MleSettings(steps=4), guider_steps=4, rl_steps=0, **{setting: models["gpt2"]})
    unbroken = train_generate(tmp_path / "a", corpus, settings, device="cpu")
    with pytest.raises(KeyboardInterrupt):
        train_generate(tmp_path / "b", corpus, settings, device="cpu", report=interrupt)
    resumed = train_generate(tmp_path / "b", corpus, settings, device="cpu", resume=True)
    assert resumed.checksum() == unbroken.checksum()
    assert_close(resumed.guider().state_dict(), unbroken.guider().state_dict(), atol=1e-4, rtol=0)


def test_only_a_real_corpus_of_words_downloads_word_vectors():
    default, many = GenerateSettings(), Corpus(["a b"] * 1000)
    assert default.with_defaults(many).word_vectors == "distilbert/distilgpt2"
    assert default.with_defaults(Corpus(["a b"] * 999)).word_vectors == "none"
    assert default.with_defaults(load_corpus("grammar")).word_vectors == "none"
    assert replace(default, characters=True).with_defaults(many).word_vectors == "none"


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"model": "t5"}, "causal"), ({"features": "bert"}, "causal"), ({"word_vectors": "lost"}, "--word-vectors none")],
)
def test_a_model_that_cannot_serve_is_refused_before_training(corpus, brief, models, tmp_path, changes, message):
    changes = {name: models.get(kind, str(tmp_path)) for name, kind in changes.items()}
    with pytest.raises(InputError, match=message):
        train_generate(tmp_path / "run", corpus, replace(brief, **changes))
    assert not (tmp_path / "run").exists()


@pytest.mark.cuda
def test_it_all_trains_on_cuda(corpus, brief, models, tmp_path):
    for name in ("model", "word_vectors"):
        run = train_generate(tmp_path / name, corpus, replace(brief, **{name: models["gpt2"]}), device="cuda")
        assert len(Reinforce.load(run, device="cpu").generate(3)) == 3
