VENV ?= .venv
BIN := $(VENV)/bin
RELEASES_DIR ?= build/releases

.PHONY: generate test test-quick test-releases lint benchmark

generate: $(VENV)/.installed
	$(BIN)/derivgen generate

test: lint
	$(BIN)/pytest -n 2 --dist loadfile

# With no compiler, so a test that needs one and lacks the mark `cpp` fails.
test-quick: $(VENV)/.installed-test
	CXX=false $(BIN)/pytest -n 2 --dist loadfile -m "not cpp and not slow"

# `RELEASES="2.8 2.16"` chooses some.
test-releases: $(VENV)/.installed-releases
	$(BIN)/python tests/releases.py $(RELEASES_DIR) $(RELEASES)

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/black --check --quiet .
	$(BIN)/mypy
	$(BIN)/derivgen generate --check

benchmark: $(VENV)/.installed-benchmark
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	python3 -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
