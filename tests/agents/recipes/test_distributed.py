import json
import os
import subprocess
import sys

import in_two_processes
import pytest
import torch

from textenv.backend import distributed
from textenv.runs import Run


def test_two_processes_take_the_update_of_one_and_train_every_recipe(run, models, chat_model, tmp_path):
    """They talk on the loopback interface."""
    command = [in_two_processes.__file__, run.path, models["bert"], tmp_path, chat_model]
    settings = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    subprocess.run([*torchrun, *rendezvous, *command], env=os.environ | settings, check=True, timeout=240)
    for rank in (0, 1):
        torch.testing.assert_close(
            torch.load(tmp_path / f"gradients {rank}"), in_two_processes.gradients(run), atol=1e-5, rtol=1e-3
        )
    first, second = (torch.load(tmp_path / f"weights {rank}") for rank in (0, 1))
    trained = {
        "generate/policy",
        "generate/discriminator",
        "difficulty/estimator",
        "finetune/policy",
        "simplify/policy",
        "transfer/policy",
    }
    assert trained <= first.keys()
    torch.testing.assert_close(first, second, atol=0, rtol=0, equal_nan=True)
    for recipe in ("generate", "finetune", "difficulty", "simplify", "transfer"):
        lines = [json.loads(line) for line in (tmp_path / recipe / "metrics.jsonl").read_text().splitlines()]
        assert Run(tmp_path / recipe).record["processes"] == 2
        assert len(lines) == len({(line["phase"], line["step"]) for line in lines}) > 0


@pytest.mark.parametrize(("device", "leaves"), [("cpu", True), ("cuda", False)])
def test_under_nccl_a_process_that_fails_exits_without_waiting_for_the_others(monkeypatch, device, leaves):
    at_exit = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setattr("torch.cuda.set_device", lambda device: None)
    monkeypatch.setattr("torch.distributed.init_process_group", lambda backend: None)
    monkeypatch.setattr("atexit.register", at_exit.append)
    distributed.join(torch.device(device))
    assert at_exit == [distributed.leave] * leaves
