PYTHON ?= python3
STACK ?= eks-b200-training
BIN := .venv/bin
# uv is several times faster than pip, and leaves each module to be compiled on its first import.
INSTALL := $(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4
# Each Pulumi command starts Python afresh, and would compile the same modules every time.
unexport PYTHONDONTWRITEBYTECODE

# A stack needs the SDK of its own cloud, and no other: Pulumi downloads each one's plugin. AWS's is always installed.
SERVICE := $(shell sed -En 's/^[^\#]*service:[ "'\'']*(gke|aks).*/\1/p' stacks/Pulumi.$(STACK).yaml 2>/dev/null)
EXTRA_gke := gcp
EXTRA_aks := azure
EXTRAS := rehearse $(EXTRA_$(SERVICE))

.PHONY: watch-requirements venv dev rehearse check test test-slow lint types unit-tests benchmark docs

# All that STACK needs.
venv: $(EXTRAS:%=.venv/has-extra-%)

# Also the tests' tools, and every cloud's SDK.
dev: .venv/installed

# Made by Python and not by uv, since Pulumi needs pip in it.
.venv/has-uv: requirements.txt requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpuyard needs Python 3.11 or later. Set PYTHON.")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $(shell grep '^uv==' requirements-dev.txt)
	touch $@

.venv/installed: .venv/has-uv pyproject.toml
	$(INSTALL) --requirement requirements-dev.txt --editable .
	touch $@

.venv/has-extra-%: .venv/has-uv pyproject.toml
	$(INSTALL) --constraint requirements-dev.txt --editable '.[$*]'
	touch $@

rehearse: venv
	$(BIN)/gpuyard rehearse $(STACK)

# The quick loop: everything that starts no server.
check: dev
	@$(MAKE) --no-print-directory --jobs lint types unit-tests

# Also the gate on a real control plane, and each of the product's promises once on the real engine.
test: dev
	@$(MAKE) --no-print-directory --jobs lint types
	$(PYTEST) --dist loadgroup --durations=10 -m "not slow"

test-slow: dev
	$(PYTEST) --dist loadgroup --durations=10 -m slow

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-logo --no-cache

types: dev
	$(BIN)/pyright

# Neighbours stay on one worker, so that what a file's tests share is built once.
unit-tests: dev
	$(PYTEST) --quiet --dist worksteal -m "not bench"

benchmark: dev
	$(BIN)/python -m benchmarks

# Rewrites the generated pages and snapshots.
docs: dev
	GPUYARD_UPDATE=1 $(BIN)/pytest --quiet -k is_current

# Pins what the watch's pod installs, at the versions in requirements.txt.
watch-requirements: .venv/has-uv
	printf '%s\n' boto3 cryptography durationpy kubernetes lazy-loader prometheus-client pydantic pyyaml webencodings | \
	  $(BIN)/uv pip compile - --quiet --system-certs --constraint requirements.txt --python-version 3.13 --python-platform linux \
	  --generate-hashes --no-header --no-annotate --output-file gpuyard/watch/requirements.txt
