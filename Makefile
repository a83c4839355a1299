# Every target creates .venv and installs what it needs first.
PYTHON ?= python3
BIN := .venv/bin
RECIPE ?= $(firstword $(wildcard configs/checkpointed_mlp.yaml) $(wildcard configs/*.yaml))

.PHONY: run install test lint bench gpu

run: .venv/.run
	$(BIN)/python -m project.cli fit --config $(RECIPE)

install: .venv/.all

test: install
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks

gpu: install
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python -m benchmarks gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.all: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev,hf,notebooks,onnx]"
	touch $@ .venv/.run
