PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# `make TORCH=torch==2.13.0 ...` picks a build of PyTorch.
TORCH ?= torch

.PHONY: demo test lint speed gpu install

demo: install
	$(BIN)/textenv train generate --out runs/demo --overwrite --reward "validity + 0.1 * guider + 0.3 * discriminator" \
		--width 128 --mle.steps 1000 --discriminator-steps 50 --rl-steps 300 --rl.learning-rate 4e-4 --rl.kl 0.3 --rl.entropy 0.05

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

speed: install
	$(BIN)/pip install --quiet --editable ".[speed]"
	$(BIN)/textenv speed

gpu: speed
	$(BIN)/python -m pytest -m cuda
	$(BIN)/python scripts/experiments/against_trl.py --model Qwen/Qwen2.5-0.5B --precision bfloat16

install: $(VENV)/installed

$(VENV)/installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
