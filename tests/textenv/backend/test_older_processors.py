"""PyTorch's libraries can be told to use no more than AVX2, but only before they load."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="AVX2 is for x86 processors")
def test_with_only_avx2_bfloat16_trains_and_is_not_the_default(run, models):
    program = ROOT / "tests/programs/bfloat16_on_avx2.py"
    command = [sys.executable, program, run.path, models["gpt2"], models["bart"]]
    done = subprocess.run(command, env=os.environ | AVX2 | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["float32"]
