# ONNX Runtime, which `export` and the tests need, has no build for 3.15. The demo runs on either.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin

.PHONY: demo test lint docs

# Each demo gets its own directory, since no command overwrites one.
demo: .venv/installed
	$(BIN)/surgsynth demo --out demo/$$(date +%Y%m%d-%H%M%S)

test: .venv/dev-installed
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadgroup --no-loadscope-reorder

lint: .venv/dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/make_reference.py > docs/reference.md

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("surgsynth needs Python 3.14 or later. Name one, as in: make demo PYTHON=/path/to/python3.14")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/dev-installed: .venv/installed
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@
