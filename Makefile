VERSION := $(shell cat .python-version)
PYTHON ?= $(shell scripts/find_python.sh $(VERSION))
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
IS_RECENT := import sys; sys.exit(sys.version_info < tuple(map(int, "$(VERSION)".split("."))))

.PHONY: demo test lint test-slow test-tensorflow bench constraints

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
test-slow: $(VENV)/with-dev $(VENV)/with-peers
	$(BIN)/python -m pytest -m slow -rs
	$(MAKE) VENV=$(VENV)/tensorflow test-tensorflow

bench: $(VENV)/with-peers
	$(BIN)/python -m benchmarks.record "$$ONLY"

# TensorFlow needs an older NumPy, so test-slow gives it an environment of its own.
test-tensorflow: $(VENV)/with-dev $(VENV)/with-tensorflow
	$(BIN)/python -m pytest -m slow -rs tests/data/sources/test_tfds.py

# Pins the latest release of every library. It needs uv. NumPy's pin also admits an older
# release, which only the tensorflow extra selects.
constraints:
	echo numpy | uv pip compile pyproject.toml --override - --universal --no-header --no-annotate \
	    --python-version $(VERSION) --extra dev --extra tensorflow > constraints.new
	sed 's/^numpy==/numpy>=2.5.5,<=/' constraints.new > constraints.txt && rm constraints.new

$(BIN)/python:
	$(or $(PYTHON),$(error Python $(VERSION) was not found. Get it with `uv python install $(VERSION)` or `pyenv install $(VERSION)`, or give its path as PYTHON=PATH)) -m venv $(VENV)

$(VENV)/with-base: pyproject.toml constraints.txt | $(BIN)/python
	$(if $(shell test ! -e $(BIN)/python || $(BIN)/python -c '$(IS_RECENT)' || echo old),$(error $(VENV) has a Python older than $(VERSION). Delete that folder, and make builds it again))
	$(INSTALL) .
	@touch $@

$(VENV)/with-%: $(VENV)/with-base
	$(INSTALL) '.[$*]'
	@touch $@
