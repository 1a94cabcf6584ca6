PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test clients mindspore models conformance trials fuzz soak package same-bits lint bench

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev .venv-tosa/installed
	$(BIN)/pytest -q -n auto

clients: .venv/installed-dev
	$(BIN)/pytest -q tests/clients $(SELECT)

mindspore: .venv/installed-dev .venv-mindspore/installed
	$(BIN)/pytest -q tests/mindspore

models: .venv/installed-dev
	NPUTWIN_ALL_MODELS=1 $(BIN)/pytest -q tests/models

conformance: .venv/installed-dev .venv-tosa/installed
	$(BIN)/python -m tests.tosa.conformance

trials: .venv/installed-dev
	$(BIN)/python -m tests.compare.trials

fuzz: .venv/installed-dev .venv-tosa/installed
	$(BIN)/python -m tests.fuzz

soak: .venv/installed-dev
	$(BIN)/python -m tests.runtime.soak

package: .venv/installed-dev
	$(BIN)/python -m scripts.check_package $(PYTHONS)

same-bits: .venv/installed-dev
	$(BIN)/python -m scripts.same_bits $(OTHER)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev .venv-tosa/installed
	$(BIN)/python -m benchmarks $(CASES)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ .venv/installed

# Arm's tosa-tools pin an old NumPy, so they get an environment of their own.
.venv-tosa/installed:
	$(PYTHON) -m venv .venv-tosa
	.venv-tosa/bin/pip install -q tosa-tools==2026.11.0
	touch $@

# MindSpore Lite's wheel is for Python 3.7.
.venv-mindspore/installed:
	micromamba create -q -y -p ./.venv-mindspore -c conda-forge python=3.7 pip
	.venv-mindspore/bin/pip install -q mindspore-lite==2.0.0 numpy
	touch $@
