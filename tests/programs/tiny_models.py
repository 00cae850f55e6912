"""A tiny model of each family, with random weights."""

import transformers as t

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
GROUPED = SIZES | {"num_key_value_heads": 1, "initializer_range": 0.3}
SEQ2SEQ = {f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")}
FAMILIES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "initializer_range": 0.2},
    "gpt_neox": SIZES | {"initializer_range": 0.2},
    "llama": GROUPED,
    "qwen3": GROUPED | {"head_dim": 8},
    "mistral": GROUPED | {"sliding_window": 4},
    "gemma2": GROUPED | {"head_dim": 8, "sliding_window": 4, "final_logit_softcapping": 3.0},
    "granite": GROUPED | {"logits_scaling": 4.0, "embedding_multiplier": 3.0},
    "lfm2": GROUPED | {"layer_types": ["conv", "full_attention"]},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4, "initializer_range": 0.3},
    "t5": {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0},
    "marian": SEQ2SEQ | {"d_model": 32, "init_std": 0.3, "decoder_start_token_id": 0, "forced_eos_token_id": None},
}


def tiny(family, size, **changes):
    ids = {"vocab_size": size, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 1}
    config = t.AutoConfig.for_model(family, **ids | FAMILIES[family] | changes)
    kind = t.AutoModelForSeq2SeqLM if config.is_encoder_decoder else t.AutoModelForCausalLM
    return kind.from_config(config, attn_implementation="eager").eval()
