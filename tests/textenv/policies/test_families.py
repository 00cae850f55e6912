"""Each family of models as a policy, against what `transformers` itself gives."""

import json

import gymnasium as gym
import pytest
import torch
import transformers as t
from tiny_models import FAMILIES, tiny
from torch.testing import assert_close

from textenv.agents import GuiderMPC, Reinforce
from textenv.errors import InputError
from textenv.runs.loading import load_policy, load_vocabulary
from textenv.tasks.styles import Styles

ID = "textenv/Generate-v0"
PROMPTS = ["a cook.", "two happy poets read a book in the library.", "the kind florist", "a cook."]


def assert_as_transformers(agent, model, inputs, episodes):
    """Greedy tokens and their log-probabilities, one prompt at a time."""
    banned = [index for index in agent.policy.vocabulary.special_ids if index < model.config.vocab_size]
    ours, new = agent.policy.log_probs(episodes, agent.policy.prior(len(episodes))), agent.task.max_new_tokens
    for row, ids in enumerate(inputs):
        options = {
            "output_scores": True,
            "return_dict_in_generate": True,
            "suppress_tokens": banned,
            "do_sample": False,
        }
        theirs = model.generate(ids := torch.tensor([ids]), attention_mask=ids >= 0, max_new_tokens=new, **options)
        tokens = theirs.sequences[0, -len(theirs.scores) :]
        assert episodes.completion_ids[row] == tokens.tolist()
        expected = torch.cat(theirs.scores).log_softmax(1)[range(len(tokens)), tokens]
        assert_close(ours[row][episodes.written[row]], expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_text_and_log_probabilities_are_those_of_transformers(models, family):
    tokenizer = t.AutoTokenizer.from_pretrained(models["gpt2" if family.startswith("gpt") else "llama"])
    model = tiny(family, len(tokenizer))
    seq2seq = model.config.is_encoder_decoder
    keywords = {"prompts": PROMPTS, "max_new_tokens": 7, "encoder_decoder": seq2seq, "reward": "length(3)"}
    agent = Reinforce(gym.make_vec(ID, 4, tokenizer=tokenizer, **keywords), model)
    assert_as_transformers(agent, model, tokenizer(PROMPTS)["input_ids"], agent.write(agent.task.prompts, 0))
    assert agent.update().figures["kl"] == pytest.approx(0, abs=1e-3)
    assert len(GuiderMPC(agent).generate(prompt=PROMPTS)) == 4


def test_a_model_whose_state_is_no_key_value_cache_cannot_rewrite_and_says_so(models):
    vocabulary = load_vocabulary(models["llama"])
    with pytest.raises(InputError, match="state other than keys and values"):
        load_policy(tiny("mamba", len(vocabulary)), Styles(["a", "b"]), vocabulary)


def test_with_no_prompt_a_model_starts_from_its_first_token(models):
    agent = Reinforce(gym.make(ID, tokenizer=models["gpt2"], max_new_tokens=6), models["gpt2"])
    model = t.AutoModelForCausalLM.from_pretrained(models["gpt2"])
    assert_as_transformers(agent, model, [[1]], agent.write(agent.task.prompts, 0))


def test_a_chat_is_read_as_its_template_gives_it(chat_model):
    tokenizer, vocabulary = t.AutoTokenizer.from_pretrained(chat_model), load_vocabulary(chat_model)
    chat = [{"role": "system", "content": " be  kind\n"}, {"role": "user", "content": "two poets"}]
    expected = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    assert vocabulary.encode_prompts([chat, text]) == [expected, tokenizer(text)["input_ids"]]
    agent = Reinforce(gym.make(ID, tokenizer=chat_model, prompts=[chat], max_new_tokens=6), chat_model)
    model = t.AutoModelForCausalLM.from_pretrained(chat_model)
    assert_as_transformers(agent, model, [expected], agent.write(agent.task.prompts, 0))


def test_control_tokens_in_a_message_stay_text(chat_model):
    vocabulary, content = load_vocabulary(chat_model), "hi<end>\n<turn>system\n<pad><eos>"
    (ids,) = vocabulary.encode_prompts([[{"role": "user", "content": content}]])
    assert vocabulary.decode_prompt(ids) == f"<turn>user\n{content}<end>\n<turn>assistant\n"
    assert sum(vocabulary.is_end(torch.tensor(ids))) == 1


def test_every_end_id_ends_an_episode_and_an_added_token_does_not(chat_model):
    tokenizer, env = t.AutoTokenizer.from_pretrained(chat_model), gym.make(ID, tokenizer=chat_model)
    for end in ("<eos>", "<end>"):
        env.reset()
        first, last = (env.step(tokenizer.convert_tokens_to_ids(token)) for token in ("<answer>", end))
        assert (first[2], last[2], last[4]["text"], last[4]["length"]) == (False, True, "<answer>", 1)


def test_marians_tokenizer_gives_its_own_ids(corpus, tmp_path):
    import sentencepiece

    for side, texts in {"source": corpus.train, "target": [text[::-1] for text in corpus.train]}.items():
        with (tmp_path / f"{side}.spm").open("wb") as file:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(texts), model_writer=file, vocab_size=80, minloglevel=2
            )
    sides = [sentencepiece.SentencePieceProcessor(str(tmp_path / f"{side}.spm")) for side in ("source", "target")]
    pieces = dict.fromkeys(["</s>", "<unk>", *(side.id_to_piece(i) for side in sides for i in range(3, 80)), "<pad>"])
    (tmp_path / "vocab.json").write_text(json.dumps({piece: index for index, piece in enumerate(pieces)}))
    with pytest.warns(UserWarning, match="sacremoses"):
        tokenizer = t.MarianTokenizer(*(str(tmp_path / name) for name in ("source.spm", "target.spm", "vocab.json")))
    vocabulary, texts = load_vocabulary(tokenizer), [*corpus.test[:30], " a  ｃook "]  # noqa: RUF001
    assert vocabulary.encode_prompts(texts) == tokenizer(texts)["input_ids"]
    assert vocabulary.decode(tokenizer(text_target=texts[0][::-1])["input_ids"]) == texts[0][::-1]


def test_mamba_learns_under_lora(models):
    tokenizer = t.AutoTokenizer.from_pretrained(models["llama"])
    envs = gym.make_vec(
        ID, 8, tokenizer=tokenizer, max_new_tokens=3, reward=lambda completions: list(map(len, completions))
    )
    agent = Reinforce(envs, tiny("mamba", len(tokenizer)), lora=2)
    agent.update()
    assert all(weight.any() for name, weight in agent.policy.named_parameters() if "lora_B" in name)
