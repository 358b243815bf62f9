PYTHON ?= python3
BIN := .venv/bin

.PHONY: quickstart test lint wheel lowest bench results

quickstart: .venv/installed
	$(BIN)/oneout run quickstart

# One process more than two cores, since the cluster tests spend much of their time waiting.
test: .venv/installed-dev
	$(BIN)/pytest -n 3 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

wheel: .venv/installed-dev
	bash .ci/wheel

lowest:
	bash .ci/lowest

bench: .venv/installed-dev
	$(BIN)/python benchmarks/solver.py
	$(BIN)/python benchmarks/large.py
	$(BIN)/python benchmarks/kinks.py
	$(BIN)/python benchmarks/sweep.py
	$(BIN)/python benchmarks/folders.py

results: .venv/installed
	$(BIN)/python results/make.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
