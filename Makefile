PYTHON ?= python3
BIN := .venv/bin

.PHONY: quickstart test lint soak benchmark

quickstart: .venv/installed
	$(BIN)/python -m reca_search run studies/quickstart.yaml

test: .venv/installed
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/installed
	$(BIN)/python -m pytest -m soak -n 2 -rP

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	touch $@
