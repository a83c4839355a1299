# What only the template has. The Makefile includes this file, and `new` gives a project one of its own.
RECIPE ?= configs/checkpointed_mlp.yaml

.PHONY: bench gpu

bench: install
	$(BIN)/python -m benchmarks

gpu: install
	$(BIN)/python -m benchmarks gpu
