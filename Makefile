# make demo [DATA=folder]    make test    make lint    make bench [ARGS="--images folder"]

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test lint bench peers

demo: $(VENV)/core-installed
	$(BIN)/python examples/demo.py $(if $(DATA),"$(DATA)")

test: $(VENV)/dev-installed
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/dev-installed
	$(BIN)/python -m tools.bench $(ARGS)

# DALI, litData and MosaicML Streaming, which `make bench` skips until they are installed.
peers: $(VENV)/dev-installed
	$(BIN)/python -m tools.bench.peers

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip

$(VENV)/core-installed: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet -e .
	@touch $@

$(VENV)/dev-installed: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet -e ".[test,lint]"
	@touch $@ $(VENV)/core-installed
