"""Agents × rewards × seeds, under one budget and one evaluation."""

from textenv.agents.benchmark.contestants import Contestant, Entry
from textenv.agents.benchmark.files import write_results
from textenv.agents.benchmark.results import Row, summarize
from textenv.agents.benchmark.trials import Benchmark, Trial

__all__ = ["Benchmark", "Contestant", "Entry", "Row", "Trial", "summarize", "write_results"]
