# make demo [DATA=folder]    make test    make test-quick    make lint    make bench [ARGS="--images folder"]
# docs/contributing/testing.md describes the other targets.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
KERNEL_SOURCES := $(wildcard wdsload/kernel/c/*.[ch])

.PHONY: demo test test-quick test-oldest lint bench peers test-sanitized test-clang test-aarch64 test-windows

demo: $(VENV)/core-installed
	$(BIN)/python examples/demo.py $(if $(DATA),"$(DATA)")

test: $(VENV)/dev-installed
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

# One test of each feature, and the parts that need no server and no second process.
QUICK := tests/test_features.py tests/plan tests/format tests/columns tests/tables \
	tests/stream/test_released.py tests/stream/test_stages.py tests/stream/test_next_epoch.py \
	tests/kernel tests/packing/test_folders.py tests/packing/test_manifests.py

test-quick: $(VENV)/dev-installed
	$(BIN)/python -m pytest -n 2 --dist loadfile $(QUICK) $(ARGS)

# Only the core dependencies, each at its lowest allowed version, on the oldest allowed Python.
OLDEST_PYTHON ?= $(PYTHON)
OLDEST := .venv-oldest

test-oldest: $(OLDEST)/installed
	$(OLDEST)/bin/python -m pytest tests/test_features.py tests/stream/test_released.py \
		"tests/test_docs.py::test_the_code_of_a_page_runs[README.md]" $(ARGS)

$(OLDEST)/installed: pyproject.toml setup.py $(KERNEL_SOURCES)
	$(OLDEST_PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python tools/oldest.py > $(OLDEST)/requirements.txt
	WDSLOAD_KERNEL=on $(OLDEST)/bin/python -m pip install --quiet --no-compile -e . \
		-r $(OLDEST)/requirements.txt hypothesis pytest pytest-timeout
	@touch $@

lint: $(VENV)/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run -Werror $(KERNEL_SOURCES) tools/portability/*.c
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/dev-installed
	$(BIN)/python -m tools.bench $(ARGS)

# The other loaders, which `make bench` skips until they are installed.
peers: $(VENV)/dev-installed
	$(BIN)/python -m tools.bench.peers

# The image tests and a fuzz under ASan and UBSan, in a copy, so that the usual build stays.
CASES ?= 3000
SEED ?= 0
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Werror
SANITIZED = cd build/sanitized && WDSLOAD_KERNEL=on ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$(shell gcc -print-file-name=libasan.so) $(shell gcc -print-file-name=libstdc++.so.6)"

test-sanitized: $(VENV)/dev-installed
	rm -rf build/sanitized && mkdir -p build/sanitized
	cp -r wdsload tests tools examples setup.py pyproject.toml README.md LICENSE build/sanitized
	cd build/sanitized && WDSLOAD_KERNEL=on CC=gcc \
		CFLAGS="-g $(WARNINGS) $(SANITIZERS) -DEXACT_ALLOCATIONS" \
		$(abspath $(BIN))/python setup.py --quiet build_ext --inplace --force
	$(SANITIZED) $(abspath $(BIN))/python -m pytest -n 2 --capture=sys tests/kernel tests/transforms -k "not simplejpeg"
	$(SANITIZED) $(abspath $(BIN))/python -m tools.fuzz.kernel $(CASES) $(SEED)

test-clang: $(VENV)/dev-installed
	$(BIN)/python -m tools.portability clang clang-avx2 $(if $(DATA),--images "$(DATA)")

test-aarch64: $(VENV)/dev-installed
	$(BIN)/python -m tools.portability aarch64 $(if $(DATA),--images "$(DATA)")

test-windows: $(VENV)/core-installed
	$(BIN)/python -m pip install --quiet -e ".[wine]"
	$(BIN)/python -m tools.wine $(ARGS)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip

# Installing is what compiles the kernel.
$(VENV)/core-installed: pyproject.toml setup.py $(KERNEL_SOURCES) | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet -e .
	@touch $@

# Here a kernel that does not compile is an error, or its tests would only be skipped.
$(VENV)/dev-installed: pyproject.toml setup.py $(KERNEL_SOURCES) | $(VENV)/pyvenv.cfg
	WDSLOAD_KERNEL=$(or $(WDSLOAD_KERNEL),on) $(BIN)/python -m pip install --quiet -e ".[test,lint]"
	@touch $@ $(VENV)/core-installed
