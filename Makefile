PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --constraint constraints.txt
SOURCES := pyproject.toml constraints.txt $(wildcard bfv_runtime/core/CMakeLists.txt bfv_runtime/core/*/*)

.PHONY: demo test test-large lint bench

demo: $(VENV)/.train
	$(BIN)/fewbits demo

test: $(VENV)/.test
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-large: $(VENV)/.test
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -m large tests

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(wildcard bfv_runtime/core/*/*.?pp tests/*/core/*.cpp experiments/bench/*/*.cpp)
	$(BIN)/lint-imports

bench: $(VENV)/.train
	$(BIN)/python experiments/benchmark.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fewbits needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# An editable install. A change to the C++ core makes these targets build it again.
$(VENV)/.train: $(SOURCES) | $(BIN)/python
	$(PIP) --editable '.[train]'
	@touch $@

$(VENV)/.test: $(SOURCES) | $(BIN)/python
	$(PIP) --editable '.[train,onnx,sklearn,serve,ray,launchers,test,lint]'
	@touch $@ $(VENV)/.train
