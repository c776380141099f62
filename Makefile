# Needs only Python 3.11+ and make. uv is fetched into .tools if the machine has none.
PYTHON ?= python3
UV := $(shell uv --version >/dev/null 2>&1 && echo uv || echo .tools/bin/uv)
BIN := .venv/bin

.PHONY: run test lint bench openapi

run: .venv/.synced
	@exec $(BIN)/gpuaas up $(ARGS)

test: .venv/.synced
	$(BIN)/pytest $(ARGS)

lint: .venv/.synced
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.synced
	$(BIN)/python -m compileall -q src
	$(BIN)/python bench/beside_slurm.py $(ARGS)

openapi: .venv/.synced
	$(BIN)/python -c 'import json; from gpuaas.server.api import openapi; print(json.dumps(openapi(), indent=1))' \
		> docs/openapi.json

.venv/.synced: pyproject.toml uv.lock | $(filter .tools/%,$(UV))
	$(UV) sync --frozen
	@$(BIN)/python -m compileall -q src
	@touch $@

.tools/bin/uv:
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --target .tools 'uv>=0.13,<1'
