PYTHON ?= python3
VENV ?= .venv
# cu12 is for drivers older than 580.
CUDA ?= cu13

# CUDA 12's nvcc must come from a toolkit on PATH.
EXTRAS := $(CUDA:cu13=cu13,nvcc)
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed-$(CUDA)
PYTEST := $(BIN)/pytest -n logical --dist worksteal

.PHONY: demo test test-fast test-gpu test-installs lint

demo: $(INSTALLED)
	@if $(BIN)/gpulaunch info >/dev/null; then \
		$(BIN)/pytest --gpu examples; \
	else \
		echo "No GPU is usable here, so nothing runs: this is a dry run, then the matrix."; \
		$(BIN)/pytest --gpu-dry-run=h100 examples && \
		$(BIN)/pytest --gpu-matrix=t4,a100,h100,b200 examples; \
	fi

test: $(INSTALLED)
	$(PYTEST)

test-fast: $(INSTALLED)
	$(PYTEST) -q -m "not slow"

test-gpu: $(INSTALLED)
	$(PYTEST) --maxprocesses=16 --gpu-strict examples tests

# A target for each session lets `make -j` run them side by side.
test-installs: nox-oldest nox-newest nox-interop nox-no_compiler

nox-%: $(INSTALLED)
	$(BIN)/nox --session $*

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml $(wildcard launchlib/*/native/*)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS)]" --group test --group lint
	touch $@
