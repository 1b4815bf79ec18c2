PYTHON ?= python3
STACK ?= eks-b200-training
BIN := .venv/bin
# uv is several times faster than pip, and leaves each module to be compiled on its first import.
INSTALL := $(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4
# Each Pulumi command starts Python afresh, and would compile the same modules every time.
unexport PYTHONDONTWRITEBYTECODE

# A rehearsal needs the SDK of its stack's cloud, and no other. AWS's is always installed.
SERVICE := $(shell sed -En 's/^[^\#]*service:[ "'\'']*(gke|aks).*/\1/p' stacks/Pulumi.$(STACK).yaml 2>/dev/null)
EXTRA_gke := gcp
EXTRA_aks := azure
EXTRAS := rehearse $(EXTRA_$(SERVICE))

.PHONY: venv rehearse check test lint types unit-tests benchmark docs

venv: .venv/installed

# Made by Python and not by uv, since Pulumi needs pip in it.
.venv/has-uv: requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpuyard needs Python 3.11 or later. Set PYTHON.")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $(shell grep '^uv==' requirements.txt)
	touch $@

.venv/installed: .venv/has-uv pyproject.toml
	$(INSTALL) --requirement requirements.txt --editable .
	touch $@

.venv/has-extra-%: .venv/has-uv pyproject.toml
	$(INSTALL) --constraint requirements.txt --editable '.[$*]'
	touch $@

rehearse: $(EXTRAS:%=.venv/has-extra-%)
	$(BIN)/gpuyard rehearse $(STACK)

# The quick loop: everything that starts no server.
check: venv
	@$(MAKE) --no-print-directory --jobs lint types unit-tests

test: venv
	@$(MAKE) --no-print-directory --jobs lint types
	$(PYTEST) --dist loadgroup

lint: venv
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-logo --no-cache

types: venv
	$(BIN)/pyright

# Neighbours stay on one worker, so that what a file's tests share is built once.
unit-tests: venv
	$(PYTEST) --quiet --dist worksteal -m "not bench"

benchmark: venv
	$(BIN)/python -m benchmarks

# Rewrites the generated pages and snapshots.
docs: venv
	GPUYARD_UPDATE=1 $(BIN)/pytest --quiet -k is_current
