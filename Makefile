BIN = .venv/bin
# Any python3 can install uv, which then finds the interpreter that .python-version names.
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL = $(UV) pip install --quiet --compile-bytecode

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
wheel-check: | $(UV)
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(UV) build --quiet --wheel --out-dir "$$scratch"; \
	$(UV) venv --quiet "$$scratch/env"; \
	$(INSTALL) --python "$$scratch/env" "$$scratch"/*.whl; \
	cd "$$scratch"; env/bin/eventsift demo; test -s eventsift-demo/model/report.html; \
	env/bin/python -c "from importlib.util import find_spec as f; assert not (f('torch') or f('pyspark'))"

check: lint test wheel-check

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv

.venv/base: pyproject.toml .venv/pyvenv.cfg
	$(INSTALL) --python .venv --editable .
	touch $@

.venv/everything: pyproject.toml .venv/pyvenv.cfg
	$(INSTALL) --python .venv --editable ".[all,dev]"
	touch $@
