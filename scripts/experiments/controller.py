"""The controller against best-of-N, by CPU time: `python controller.py compare POLICY REWARD OUT`, then `plot`."""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
import tyro

from textenv.agents import GuiderMPC, MpcSettings
from textenv.agents.agent import Agent, initial_policy
from textenv.data.prompts import load_rows
from textenv.envs.wrappers import tasks_of
from textenv.episodes import Episodes
from textenv.metrics import self_bleu, tokenize
from textenv.metrics.entailment import EntailmentModel
from textenv.metrics.intervals import Metrics, with_intervals
from textenv.metrics.pretrained import Surprisal, perplexity_of
from textenv.plugins import Reward
from textenv.runs import Run, is_run

_ROWS_AT_A_TIME = 16_384


def compare(
    policy: str,
    reward: str,
    out: Path,
    /,
    texts: int = 256,
    samples: tuple[int, ...] = (1, 8, 32, 128),
    particles: tuple[int, ...] = (2, 8, 32),
    settings: MpcSettings = MpcSettings(),  # noqa: B008
    temperature: float = 1.0,
    value_tokens: int = 0,
    prompts: str | None = None,
    split: str = "test",
    template: str = "{prompt}",
    max_new_tokens: int | None = None,
    sentiment: bool = False,
) -> None:
    """Print a Markdown table, and save it and each row's texts in `out`. Times include the reward's.

    Args:
        policy: A run, whose pre-trained weights are used, or a Hugging Face model.
        reward: A reward expression.
        out: A folder.
        texts: How many each row writes.
        samples: Each N of best-of-N, in rising order. Each row draws only the samples that the one before lacks, and
            adds that one's time.
        particles: Each number of particles.
        settings: The controller's other settings.
        temperature: Of the controller's proposals.
        value_tokens: Also run the controller with a value that is fitted on this many tokens.
        prompts: A named set or a file, whose first `texts` are used.
        split: Which part of a named set.
        template: Makes each prompt from its example's columns.
        max_new_tokens: The most tokens in a completion.
        sentiment: Also measure how positive an NLI model finds the texts, zero-shot, and their perplexity under GPT-2.
    """
    run = Run(policy) if is_run(Path(policy)) else None
    examples = (
        [row | {"prompt": template.format(**row)} for row in load_rows(prompts, "prompt", split)] if prompts else []
    )
    given: dict[str, Any] = {"prompts": examples[:texts]} if prompts else {"data": run and run.source}
    env = gym.make_vec("textenv/Generate-v0", tokenizer=policy, reward=reward, max_new_tokens=max_new_tokens, **given)
    task = tasks_of(env)[0]
    plain = Agent(run.policy("pretrained") if run else initial_policy(policy, task, 0), task.max_length, 0, "cpu")
    start = task.prompts[torch.arange(texts) % len(task.prompts)]
    rows, judge = list[dict[str, Any]](), _sentiment_judge() if sentiment else None
    out.mkdir(parents=True, exist_ok=True)

    def report(method: str, label: str, episodes: Episodes, seconds: float, **more: float) -> None:
        metrics = _metrics(episodes, task.reward, plain) | (judge(episodes.texts) if judge else {})
        if not rows:
            print(f"| | {' | '.join(metrics)} | Seconds |\n{'|---' * (len(metrics) + 2)}|")
        print(f"| {label} | {' | '.join(f'{value:.4g}' for value in metrics.values())} | {seconds:.2f} |", flush=True)
        rows.append({"method": method, "Seconds": seconds, **metrics, **more})
        (out / f"{label}.txt").write_text("".join(" ".join(text.split()) + "\n" for text in episodes.texts), "utf-8")
        (out / "rows.json").write_text(json.dumps(rows, indent=1))

    task.reward.score(GuiderMPC(plain, env, particles=1).write(start[:2], 1.0))  # So that no row pays for warming up.
    best, seconds, drawn = None, 0.0, 0
    for count in samples:
        best, more = _timed(partial(_best_of, plain, task.reward, start, count - drawn, best))
        seconds, drawn = seconds + more, count
        report("Best of N", f"Best of {count}", best[0], seconds)
    for tokens in dict.fromkeys((0, value_tokens)):
        controller, fitting = _timed(partial(GuiderMPC(plain, env).learn, tokens))
        method = "Controller with a value" if tokens else "Controller"
        for count in particles:
            controller.settings = replace(settings, particles=count)
            episodes, seconds = _timed(partial(controller.write, start, temperature))
            report(method, f"{method}, {count} particles", episodes, seconds, seconds_of_fitting=fitting)


def plot(picture: Path, folders: list[Path], /) -> None:
    """Draw return against time, with a panel for each folder that `compare` wrote."""
    from matplotlib.figure import Figure

    columns = min(3, len(folders))
    figure = Figure(figsize=(4 * columns, 3 * (lines := -(-len(folders) // columns))), layout="constrained")
    for index, folder in enumerate(folders, start=1):
        rows, axes = json.loads((folder / "rows.json").read_text()), figure.add_subplot(lines, columns, index)
        for method in dict.fromkeys(row["method"] for row in rows):
            seconds, returns, errors = (
                [row[key] for row in rows if row["method"] == method] for key in ("Seconds", "Return", "±")
            )
            axes.errorbar(seconds, returns, errors, marker="o", label=method)
        axes.set(title=folder.name, xscale="log", xlabel="CPU seconds", ylabel="Return")
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        axes.legend(fontsize="x-small")
    figure.savefig(picture, dpi=90)


def _best_of(
    plain: Agent, reward: Reward, start: Episodes, count: int, best: tuple[Episodes, torch.Tensor] | None
) -> tuple[Episodes, torch.Tensor]:
    """The best text for each start and its return, among `best` and `count` more samples."""
    outputs = torch.arange(len(start))
    for copies in torch.arange(count).split(max(1, _ROWS_AT_A_TIME // len(start))):
        pool = plain.write(start[outputs.repeat_interleave(len(copies))], 1.0)
        returns, columns = reward.score(pool).total.view(len(start), -1).max(1)
        texts = pool[columns + len(copies) * outputs]
        if best is not None:
            returns, newer = torch.stack([best[1], returns]).max(0)
            texts = Episodes.join([best[0], texts])[outputs + len(start) * newer]
        best = texts, returns
    assert best is not None
    return best


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.process_time()
    return work(), time.process_time() - began


def _metrics(episodes: Episodes, reward: Reward, plain: Agent) -> Metrics:
    returns = reward.score(episodes).total
    metrics = {
        "Return": returns.mean().item(),
        "±": 1.96 * returns.std().item() / len(returns) ** 0.5,
        "Length": (episodes.text_lengths - episodes.prompt_lengths).float().mean().item(),
        "Self-BLEU-4": self_bleu(tokenize(episodes.completions)),
        "Log-probability": -plain.policy.held_out_nll(episodes),
    }
    if "references" in episodes.column_names:
        from sacrebleu import corpus_bleu

        references = list(zip_longest(*episodes.column("references")))
        metrics["BLEU"] = corpus_bleu(episodes.completions, references, lowercase=True, force=True).score
    return metrics


def _sentiment_judge() -> Callable[[list[str]], Metrics]:
    entailment, surprisal = EntailmentModel(), Surprisal()

    def judge(texts: list[str]) -> Metrics:
        positive, negative = (
            entailment(texts, [f"This text is {word}."] * len(texts)) for word in ("positive", "negative")
        )
        shares, surprisals = positive / (positive + negative), surprisal(texts)
        return with_intervals(
            lambda rows: {"Positive by NLI": shares[rows].mean(), "Perplexity": perplexity_of(surprisals[rows])},
            range(len(texts)),
        )

    return judge


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"compare": compare, "plot": plot})
