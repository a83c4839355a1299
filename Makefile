# Every target creates .venv and installs what it needs first.
PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv-lowest
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal
QUICK := -m "not slow and not exhaustive"

# .venv is made anew if its Python is missing or too old, or is not the version that `make PYTHON=...` asks for.
VERSION := -c 'import sys; sys.version_info >= (3, 11, 4) and print("%d.%d" % sys.version_info[:2])' 2>/dev/null
FOUND := $(shell $(BIN)/python $(VERSION))
ASKED := $(if $(filter command,$(origin PYTHON)),$(shell $(PYTHON) $(VERSION)),$(FOUND))
VENV := $(if $(filter $(ASKED),$(FOUND)),,venv)

.PHONY: run install test quick lowest exhaustive lint format notebooks docs venv

# The RECIPE of `make run`, and the targets that only this repository has.
-include own.mk
.DEFAULT_GOAL := run

run: .venv/.run
	$(BIN)/python -m project.cli fit --config $(RECIPE)

install: .venv/.all

test: install
	$(BIN)/python $(PYTEST)

quick: install
	$(BIN)/python $(PYTEST) $(QUICK)

# The quick tests at the lowest versions that pyproject.toml allows, in an environment of their own.
lowest: $(LOWEST)/.all
	$(LOWEST)/bin/python $(PYTEST) $(QUICK)

exhaustive: install lowest
	$(BIN)/python $(PYTEST) -m exhaustive

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix --select I .
	$(BIN)/ruff format .

notebooks: install
	$(BIN)/python notebooks/refresh.py

docs: install
	$(BIN)/python -m docs.build

venv:
	@test -n "$$($(PYTHON) $(VERSION))" || \
		{ echo "error: $(PYTHON) is not Python 3.11.4 or newer; name one, as in: make PYTHON=python3.12" >&2; exit 2; }
	$(PYTHON) -m venv --clear .venv || { rm -rf .venv; exit 2; }

.venv/.run: pyproject.toml constraints.txt $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.all: pyproject.toml constraints.txt $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev,docs,hf,notebooks,onnx]"
	touch $@ .venv/.run

$(LOWEST)/.all: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	grep -oE '"[^" ]+>=[0-9.]+' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/constraints.txt --editable ".[dev,hf,notebooks,onnx]"
	touch $@
