# Every target does its own set-up. All that a machine needs is Python 3.11 or later, and make.
PYTHON ?= python3
# Without cached bytecode every command and worker starts several times slower.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin
# Compiling every module of every library would take pip twice as long as installing them.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint deploy/constraints.txt
# Work stealing gives each process a contiguous range of tests, so a directory's shared fixtures are built once.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: demo install install-dev test test-all test-quick lint bench reference

demo: install
	$(BIN)/paraph demo

install: .venv/installed

install-dev: .venv/installed-dev

# mypy uses one core, so the tests start beside it.
test: .venv/installed-dev
	$(MAKE) --jobs 2 lint test-all

test-all: .venv/installed-dev
	$(PYTEST)

test-quick: .venv/installed-dev
	$(PYTEST) -m "not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks

reference: .venv/installed
	$(BIN)/python docs/build_reference.py

.venv/installed: pyproject.toml deploy/constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

# The peers bob.measure, lir and aeon ask for packages, or old versions of them, that the parts we compare with do not need.
.venv/installed-dev: pyproject.toml deploy/constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[dev,torch]'
	$(INSTALL) --no-deps bob.measure lir
	touch .venv/installed $@

.venv/installed-bench: .venv/installed-dev
	$(INSTALL) --editable '.[bench]'
	$(INSTALL) --no-deps aeon
	touch $@
