PYTHON ?= python3
OUT ?= runs/gpu
BIN := .venv/bin
# pip compiles nothing, which halves the install. Python then keeps what it does import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs gpu

demo: .venv/reference.installed
	$(BIN)/rsdet demo

test: .venv/dev.installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev.installed
	$(BIN)/mkdocs build --strict

gpu:
	$(PYTHON) benchmarks/gpu.py --out "$(OUT)"

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
