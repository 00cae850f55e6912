"""With `graphs`, each decoding step compiles whole, and generates what the eager one does."""

from dataclasses import replace

import pytest
import torch
import transformers as t
from tiny_models import tiny

from textenv.agents import GuiderMPC
from textenv.agents.agent import Agent
from textenv.backend import graphs
from textenv.policies import LstmPolicy, Policy
from textenv.runs.loading import load_policy, load_vocabulary
from textenv.tasks.styles import Styles

PROMPTS = ["a cook.", "two happy poets read"]


@pytest.fixture
def traced(monkeypatch):
    """The graphs that have been traced. They are run as they are, on the CPU, and a break in one is an error."""
    found = []

    def backend(graph, inputs):
        found.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(graphs, "_compiled", lambda function: torch.compile(function, backend=backend, fullgraph=True))
    monkeypatch.setattr(Policy, "replays", property(lambda policy: policy.graphs and policy.has_static_steps))
    return found


@pytest.mark.parametrize("kind", ["lstm", "guided", "gpt2", "llama with lora", "gemma2", "gpt2 with a goal"])
def test_a_step_compiles_whole_and_gives_the_same_tokens(traced, run, models, kind):
    family, goal = kind.split()[0], Styles(["a", "b"]) if "goal" in kind else None
    if family in ("lstm", "guided"):
        policy = run.policy() if kind == "guided" else LstmPolicy(run.vocabulary, 16)
    else:
        vocabulary = load_vocabulary(t.AutoTokenizer.from_pretrained(models["llama"]))
        policy = load_policy(tiny(family, len(vocabulary)), goal, vocabulary, lora=2 if "lora" in kind else None)
    agent, texts = Agent(policy, 60, 0, "cpu"), []
    policy.special[policy.vocabulary.eos_id] = True
    rows = [{"source" if goal else "prompt": text} for text in PROMPTS]
    start = agent.task.pose(rows, "a" if goal else None)[torch.tensor([0, 0, 1, 1])]
    start = replace(start, limits=start.lengths + 20)  # Rows end together, or eager decoding would draw fewer numbers.
    for policy.graphs in (False, True, True):
        texts.append(agent.write(start, 0.8, torch.Generator().manual_seed(0)).texts)
    assert texts[0] == texts[1] == texts[2]
    assert len(set(texts[0])) > 2
    assert 2 <= len(traced) <= 4


def test_the_controller_plans_alike_with_graphs(traced, run):
    controller, texts = GuiderMPC(run, device="cpu"), []
    controller.policy.special[run.vocabulary.eos_id] = True
    for controller.policy.graphs in (False, True):
        texts.append(controller.generate(2, seed=0))
    assert texts[0] == texts[1]
    assert traced
