"""Teach a chat model to add, with `Reinforce` or with TRL's GRPO trainer: `python sums.py textenv`, or `trl`.

Both get the same prompts, reward, adapter, batch, groups, learning rate, KL weight and precision. Run them one after
the other, on a quiet machine. The held-out accuracy is of greedy replies, by `transformers` alone on the export.
"""

import random
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any, Literal

import gymnasium as gym
import torch
import transformers
import tyro

from textenv.agents import Reinforce
from textenv.backend.devices import resolve_device
from textenv.scripts.speed.races import peak_bytes

PAIRS = [(a, b) for a in range(10, 50) for b in range(10, 50)]
_HELD_OUT = set(random.Random(0).sample([pair for pair in PAIRS if pair[0] < pair[1]], 200))
_BATCH, _GROUP, _NEW_TOKENS, _RANK = 32, 8, 16, 8


def rows_of(pairs: list[tuple[int, int]]) -> list[dict[str, Any]]:
    return [{"prompt": [{"role": "user", "content": f"What is {a} plus {b}?"}], "answer": a + b} for a, b in pairs]


TRAIN = rows_of([pair for pair in PAIRS if tuple(sorted(pair)) not in _HELD_OUT])
"""Neither order of a held-out pair is trained on."""
VALIDATION, TEST = (
    rows_of(sorted(_HELD_OUT)[half::2] + [(b, a) for a, b in sorted(_HELD_OUT)[half::2]]) for half in (0, 1)
)


def is_right(reply: str, answer: int) -> bool:
    return re.findall(r"\d+", reply)[-1:] == [str(answer)]


@dataclass(frozen=True, kw_only=True)
class Sums:
    """Print the time of an update, the peak memory, the reward as it goes, and the held-out accuracy."""

    trainer: tyro.conf.Positional[Literal["textenv", "trl"]]
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    steps: int = 30
    learning_rate: float = 3e-4
    kl: float = 0.04
    precision: Literal["float32", "bfloat16"] = "bfloat16"
    split: Literal["validation", "test", "none"] = "test"
    seed: int = 0

    def run(self) -> None:
        calls: list[tuple[float, float]] = []

        def correct(completions: list[Any], answer: list[int], **_: Any) -> list[float]:
            scores = [
                float(is_right(reply[0]["content"], each)) for reply, each in zip(completions, answer, strict=True)
            ]
            calls.append((time.perf_counter(), fmean(scores)))
            if len(calls) % 10 == 0:
                print(f"Updates to {len(calls)}: reward {fmean(reward for _, reward in calls[-10:]):.2f}", flush=True)
            return scores

        with TemporaryDirectory() as folder:
            export = (self._ours if self.trainer == "textenv" else self._theirs)(correct, folder)
            seconds = median(later - earlier for (earlier, _), (later, _) in pairwise(calls))
            print(f"{seconds:.2f} s an update; peak memory {(peak_bytes(resolve_device('auto')) or 0) / 1e9:.2f} GB")
            if self.split != "none":
                export()
                for name, model in {"Before": self.model, "After": folder}.items():
                    print(f"{name}: {accuracy(model, self._held_out):.1%} of {len(self._held_out)} {self.split} sums")

    @property
    def _held_out(self) -> list[dict[str, Any]]:
        return TEST if self.split == "test" else VALIDATION

    def _ours(self, reward: Callable[..., Any], folder: str) -> Callable[[], None]:
        keywords: Any = {"tokenizer": self.model, "prompts": TRAIN, "max_new_tokens": _NEW_TOKENS, "reward": reward}
        settings: Any = {
            "learning_rate": self.learning_rate,
            "kl": self.kl,
            "precision": self.precision,
            "seed": self.seed,
        }
        agent = Reinforce(
            gym.make_vec("textenv/Generate-v0", _BATCH, **keywords),
            self.model,
            lora=_RANK,
            baseline="group",
            **settings,
        )
        for _ in range(self.steps):
            agent.update()

        def export() -> None:
            replies = agent.generate(prompt=self._held_out, temperature=0)
            print(*replies[:10], sep="\n")
            print(f"The agent: {fmean(map(is_right, replies, (row['answer'] for row in self._held_out))):.1%}")
            agent.export(folder)

        return export

    def _theirs(self, reward: Callable[..., Any], folder: str) -> Callable[[], None]:
        """Activation checkpointing, which is on by default and would slow it, is off."""
        import datasets
        import peft
        import trl

        settings = trl.GRPOConfig(
            folder,
            per_device_train_batch_size=_BATCH,
            num_generations=_GROUP,
            max_completion_length=_NEW_TOKENS,
            max_steps=self.steps,
            learning_rate=self.learning_rate,
            lr_scheduler_type="constant",
            beta=self.kl,
            bf16=self.precision == "bfloat16",
            model_init_kwargs={"dtype": self.precision},
            use_cpu=not torch.cuda.is_available(),
            activation_checkpointing=False,
            disable_dropout=True,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            seed=self.seed,
        )
        adapter = peft.LoraConfig(r=_RANK, lora_alpha=2 * _RANK, target_modules="all-linear", task_type="CAUSAL_LM")
        trainer: Any = trl.GRPOTrainer(
            self.model, reward, settings, datasets.Dataset.from_list(TRAIN), peft_config=adapter
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()

        def export() -> None:
            trainer.model.float().merge_and_unload().save_pretrained(folder)
            trainer.processing_class.save_pretrained(folder)

        return export


def accuracy(name: str, rows: list[dict[str, Any]]) -> float:
    """With no code of textenv's."""
    chat = transformers.pipeline("text-generation", name, dtype=torch.float32)
    chat.tokenizer.padding_side = "left"  # type: ignore[union-attr]
    outputs: Any = chat([row["prompt"] for row in rows], max_new_tokens=_NEW_TOKENS, do_sample=False, batch_size=50)
    return fmean(
        is_right(out[0]["generated_text"][-1]["content"], row["answer"]) for out, row in zip(outputs, rows, strict=True)
    )


if __name__ == "__main__":
    tyro.cli(Sums).run()
