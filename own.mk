# What only the template has. The Makefile includes this file, and `new` gives a project one of its own.
RECIPE ?= configs/checkpointed_mlp.yaml

ECOSYSTEM ?= .venv-ecosystem

.PHONY: bench gpu ecosystem

# Models and streams of other libraries, which choose their own versions and so get an environment of their own.
exhaustive: ecosystem

ecosystem: $(ECOSYSTEM)/.all
	$(ECOSYSTEM)/bin/python $(PYTEST) -m exhaustive tests/ecosystem

$(ECOSYSTEM)/.all: pyproject.toml tests/ecosystem/requirements.txt
	$(PYTHON) -m venv $(ECOSYSTEM)
	$(ECOSYSTEM)/bin/python -m pip install --quiet --requirement tests/ecosystem/requirements.txt --editable .
	touch $@

bench: install
	$(BIN)/python -m benchmarks

gpu: install
	$(BIN)/python -m benchmarks gpu
