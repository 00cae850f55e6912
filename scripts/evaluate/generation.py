"""`textenv evaluate` for a generator."""

import json

from textenv.data import load_corpus
from textenv.episodes import Episodes
from textenv.metrics.intervals import Metrics
from textenv.runs import Run
from textenv.scripts.display import notify, print_measures
from textenv.scripts.evaluate.flags import Evaluate
from textenv.scripts.evaluate.report import write_generation_report
from textenv.scripts.evaluate.reward import mean_reward, reported_reward
from textenv.tasks.evaluation.generation import Evaluator, at_self_bleu

_SAMPLES, _SAMPLES_SHOWN = 10_000, 12


def evaluate(command: Evaluate, run: Run) -> None:
    runs = {str(path): Run(path) for path in command.runs}
    agents = {name: command.agent(run, command.seed) for name, run in runs.items()}
    agent, judges = agents[str(command.runs[0])], command.judges()
    evaluator = Evaluator(*command.corpus(run, load_corpus), judges.perplexity, judges.encoder)
    number = command.number or evaluator.comparable(_SAMPLES)
    if (fewer := evaluator.comparable(number)) < number:
        notify(
            f"The training text has only {fewer:,} sentences, so its self-BLEU is lower. To compare, use -n {fewer}."
        )

    def episodes(texts: list[str]) -> Episodes:
        return Episodes.from_texts(run.vocabulary, texts).to(agent.device)

    def measure(texts: list[str]) -> Metrics:
        return evaluator.measure(texts) | mean_reward(reward, episodes(texts))

    reward = reported_reward(command.reward, run, episodes(evaluator.held_out[:2]), data=evaluator.corpus.train)
    real = evaluator.real(number)
    level = real.get("self_bleu_4") if command.self_bleu is None else command.self_bleu
    results, sweeps, tables = {}, {}, {}
    for name, each in agents.items():
        notify(f"Sampling from {name}")
        sweeps[name] = sweep = [
            {"temperature": t, **measure(each.generate(number, temperature=t, seed=command.seed))}
            for t in command.temperatures
        ]
        likelihood, matched = evaluator.likelihood(each.policy, each.max_length), at_self_bleu(sweep, level)
        if level is not None and not matched:
            notify(f"Its sweep does not reach a self-BLEU-4 of {level:.3f}. Try other --temperatures.")
        results[name] = {**likelihood, "sweep": sweep, "matched": matched}
        tables[name] = _columns(sweep, likelihood, matched, real)
    if command.json:
        about = {"data": evaluator.corpus.source, "split": evaluator.split, "references": len(evaluator.held_out)}
        print(json.dumps({**about, "real": real, "runs": results}))
    else:
        for name, columns in tables.items():
            print_measures(f"{name}: {evaluator.description}", columns)
    texts = {f"Temperature {t:g}": agent.generate(_SAMPLES_SHOWN, temperature=t) for t in command.temperatures}
    texts[f"Real {evaluator.split} text"] = evaluator.held_out[:_SAMPLES_SHOWN]
    shown = {heading: episodes(each) for heading, each in texts.items()}
    path = command.report_path(run)
    write_generation_report(path, evaluator.description, sweeps, real, tables, reward, shown)
    notify(f"The report is {path}")


def _columns(sweep: list[Metrics], likelihood: Metrics, matched: Metrics | None, real: Metrics) -> dict[str, Metrics]:
    columns = {f"T = {p['temperature']:g}": p | (likelihood if p["temperature"] == 1 else {}) for p in sweep}
    return columns | ({f"T ≈ {matched['temperature']:.2f}": matched} if matched else {}) | {"Training text": real}
