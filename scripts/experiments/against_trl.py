"""Steer a language model's sentiment with `Reinforce` and with TRL's RLOO trainer: `python against_trl.py`.

It needs `pip install trl`. Both get the same model, prompts, reward function, batches, learning rate, KL weight and
precision. Both freeze the embeddings, use fused Adam, clip the gradient and measure rewards in their own units.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, Literal

import gymnasium as gym
import tyro

from textenv.agents import Reinforce
from textenv.backend.devices import resolve_device
from textenv.metrics.pretrained import TextClassifier
from textenv.scripts.speed.machine import describe_machine

PROMPTS = [f"The {thing} {verb}" for thing in ("movie", "food", "hotel", "book") for verb in ("was", "felt", "seemed")]
_COMPLETIONS, _TOKENS, _GROUP = 32, 24, 4


@dataclass(frozen=True, kw_only=True)
class Contest:
    """Print a Markdown table. The time in the reward function, which both share, is given apart."""

    model: str = "distilbert/distilgpt2"
    classifier: str = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    steps: int = 12
    learning_rate: float = 5e-5
    kl: float = 0.05
    precision: Literal["float32", "bfloat16"] = "float32"

    def run(self) -> None:
        judge = TextClassifier(self.classifier)
        print(describe_machine(resolve_device("auto")), end="\n\n")
        print("| | Completions/s | Without the reward | Positive, first 5 steps | Last 5 | Last KL | Length |")
        print("|---" * 7 + "|")
        for name, train in {"textenv": self._ours, "TRL": self._theirs}.items():
            calls: list[tuple[float, float, float, float]] = []

            def positive(prompts: list[str], completions: list[str], completion_ids: Any, **_: Any) -> list[float]:
                began = time.perf_counter()
                scores = judge([a + b for a, b in zip(prompts, completions, strict=True)])[:, judge.column("positive")]
                calls.append((began, time.perf_counter() - began, scores.mean(), fmean(map(len, completion_ids))))  # noqa: B023
                return scores.tolist()

            kl = train(positive)
            times, spent, scores, lengths = zip(*calls, strict=True)
            count, seconds = _COMPLETIONS * (len(calls) - 1), times[-1] - times[0]
            rates = f"{count / seconds:.1f} | {count / (seconds - sum(spent[:-1])):.1f}"
            learned = f"{fmean(scores[:5]):.2f} | {fmean(scores[-5:]):.2f}"
            print(f"| {name} | {rates} | {learned} | {kl:.1f} | {fmean(lengths):.1f} |", flush=True)

    def _ours(self, reward: Callable[..., Any]) -> float:
        keywords = {"tokenizer": self.model, "prompts": PROMPTS, "reward": reward, "max_new_tokens": _TOKENS}
        envs = gym.make_vec("textenv/Generate-v0", _COMPLETIONS, **keywords)  # type: ignore[arg-type]
        settings: dict[str, Any] = {"learning_rate": self.learning_rate, "kl": self.kl, "samples_per_prompt": _GROUP}
        agent = Reinforce(envs, self.model, seed=0, precision=self.precision, normalize=False, **settings)
        return fmean([agent.update().figures["kl"] for _ in range(self.steps)][-5:])

    def _theirs(self, reward: Callable[..., Any]) -> float:
        """Activation checkpointing, which is on by default and would slow it, is off."""
        import datasets
        import transformers
        import trl

        with TemporaryDirectory() as folder:
            settings = trl.RLOOConfig(
                folder,
                per_device_train_batch_size=_COMPLETIONS,
                num_generations=_GROUP,
                max_completion_length=_TOKENS,
                max_steps=self.steps,
                learning_rate=self.learning_rate,
                optim="adamw_torch_fused",
                max_grad_norm=1.0,
                lr_scheduler_type="constant",
                beta=self.kl,
                bf16=self.precision == "bfloat16",
                use_cpu=not transformers.utils.is_torch_cuda_available(),
                activation_checkpointing=False,
                disable_dropout=True,
                logging_steps=1,
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
            )
            prompts = datasets.Dataset.from_dict({"prompt": PROMPTS * _COMPLETIONS})
            trainer = trl.RLOOTrainer(self.model, reward, settings, prompts)
            model: Any = trainer.model
            model.get_input_embeddings().requires_grad_(False)
            model.get_output_embeddings().requires_grad_(False)
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.train()
        logged = [line for line in trainer.state.log_history if "kl" in line][-5:]
        return fmean(line["kl"] * line["completions/mean_length"] for line in logged)


if __name__ == "__main__":
    tyro.cli(Contest).run()
