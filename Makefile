PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint check wheel-check

demo: .venv/base
	$(BIN)/eventsift demo

test: .venv/everything
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The built wheel, without extras, in a clean environment outside the checkout.
wheel-check: .venv/base
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(BIN)/uv build --quiet --wheel --out-dir "$$scratch"; \
	$(BIN)/uv venv --quiet --python $(BIN)/python "$$scratch/env"; \
	$(BIN)/uv pip install --quiet --compile-bytecode --python "$$scratch/env" "$$scratch"/*.whl; \
	cd "$$scratch"; env/bin/eventsift demo; test -s eventsift-demo/model/report.html; \
	env/bin/python -c "from importlib.util import find_spec as f; assert not (f('torch') or f('pyspark'))"

check: lint test wheel-check

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/base: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --editable .
	touch $@

# PyTorch goes through pip, which honours a configured source of its small CPU build.
.venv/everything: pyproject.toml | $(BIN)/uv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --editable ".[all,dev]"
	touch $@
