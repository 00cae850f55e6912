"""Measure what LoRA keeps for the backward pass, on a few layers of Qwen2.5-1.5B's shape with random weights.

It prints the kilobytes for each token and layer, which docs/finetuning.md scales up to the whole model.
"""

import torch
import transformers
from torch import Tensor

from textenv.backend.huggingface import use_fused_attention
from textenv.episodes import Episodes
from textenv.policies import CausalPolicy
from textenv.tokenization.vocabulary import WordVocabulary

WORDS = 1000
SHAPE = {"hidden_size": 1536, "intermediate_size": 8960, "num_attention_heads": 12, "num_key_value_heads": 2}


def kept_bytes(layers: int, rows: int, length: int, checkpointing: bool) -> int:
    vocabulary = WordVocabulary([f"w{index}" for index in range(WORDS)])
    config = transformers.AutoConfig.for_model("qwen2", num_hidden_layers=layers, vocab_size=len(vocabulary), **SHAPE)
    policy = CausalPolicy(vocabulary, config.to_dict())
    policy.add_lora(8)
    policy.use_precision("bfloat16")
    policy.freeze_for_rl()
    use_fused_attention(policy.network)
    if checkpointing:
        policy.use_checkpointing()
    episodes = Episodes.from_prompts(vocabulary, [""] * rows, length).extended(torch.randint(3, WORDS, (rows, length)))
    weights, kept = {weight.untyped_storage().data_ptr() for weight in policy.parameters()}, {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        policy.hidden_states(episodes, policy.prior(rows))
    return sum(storage.nbytes() for place, storage in kept.items() if place not in weights)


if __name__ == "__main__":
    for checkpointing in (False, True):
        for rows, length in ((2, 64), (4, 64), (2, 256)):
            one, two = (kept_bytes(layers, rows, length, checkpointing) for layers in (1, 2))
            print(f"{checkpointing=}, {rows} texts of {length} tokens: {(two - one) / rows / length / 1000:.1f} kB")
