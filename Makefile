PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint test-slow bench

demo: $(VENV)/with-base
	$(BIN)/python -m research.main --config=knn --fresh

test: $(VENV)/with-dev
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal

lint: $(VENV)/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# These two take CIFAR=FOLDER and FASHION=FOLDER: see docs/performance.md.
test-slow: $(VENV)/with-dev $(VENV)/with-tensorflow $(VENV)/with-peers
	$(BIN)/python -m pytest -m slow -rs

bench: $(VENV)/with-peers
	$(BIN)/python -m benchmarks.record "$$ONLY"

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

$(VENV)/with-%: $(VENV)/with-base
	$(INSTALL) '.[$*]'
	@touch $@
