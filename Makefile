PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint wheel-check

demo: .venv/.installed
	$(BIN)/accelerate launch --num_processes 1 --num_machines 1 --mixed_precision no --dynamo_backend no \
		recipes/deepsea.py --overwrite

test: .venv/.installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Installs the built wheel into a new environment, and runs the main job from it, outside the checkout.
wheel-check: .venv/.installed
	tests/check_wheel.sh $(PYTHON)

# pip would compile on one core. Like pip, pass over the files that are meant for another Python.
.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true
	touch $@
