PYTHON ?= python3
STACK ?= eks-b200-training
BIN := .venv/bin

.PHONY: venv rehearse test benchmark docs

venv: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpuyard needs Python 3.11 or later. Set PYTHON.")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.txt --editable .
	touch $@

rehearse: venv
	$(BIN)/gpuyard rehearse $(STACK)

test: venv
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-logo --no-cache
	$(BIN)/pyright
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

benchmark: venv
	$(BIN)/python -m benchmarks

# Rewrites the generated pages and snapshots.
docs: venv
	GPUYARD_UPDATE=1 $(BIN)/pytest --quiet -k is_current
