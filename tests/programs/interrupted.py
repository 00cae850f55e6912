"""The child process of test_interruptions.py."""

import resource
import signal

import torch

from textenv.agents.recipes import phases


def train(recipe, out, started, largest_file=None):
    """With a checkpoint at every other update."""
    phases.CHECKPOINT_EVERY = 2
    torch.set_num_threads(1)
    if largest_file:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    started.set()
    try:
        recipe(out)
    except OSError:
        raise SystemExit(3) from None
