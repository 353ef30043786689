# Needs only Python 3.11 or later. Each target installs the rest into .venv and .tools.

PYTHON ?= python3
UV_VERSION := 0.13.15
CDK_VERSION := 2.1146.1

BIN := .venv/bin
UV := .tools/uv/bin/uv
# Inexact, so that no target removes a package that another is using.
SYNC := UV_PROJECT_ENVIRONMENT=.venv $(UV) sync --quiet --frozen --inexact
CDK := .tools/cdk-$(CDK_VERSION)
FRAMEWORKS := $(patsubst %,.tools/frameworks/%/.installed,airflow2 airflow3 apps)
# These tests are all slow. Even collecting them takes long, because the CDK starts Node.
SLOW_TO_IMPORT := infra deployed chaos handlers

export PATH := $(CURDIR)/$(BIN):$(PATH)
unexport VIRTUAL_ENV
# uv installs no bytecode, so with this set every process would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE
ifdef PG
export PGDRAIN_TEST_POSTGRES := $(PG)
endif

.PHONY: help demo quick test lint bench chaos frameworks picture lock clean
.NOTPARALLEL:

help: ## Show this list
	@sed -n 's/^\([a-z]*\):.*## /\1 /p' Makefile | while read -r name text; do \
		printf '  make %-10s %s\n' "$$name" "$$text"; done
	@echo "  ARGS='...' passes options on. PG=14 picks the PostgreSQL version (14 to 18)."

demo: .venv/.demo ## Drain a million-row table on a throwaway Postgres and moto
	@$(BIN)/pgdrain demo $(ARGS)

quick: lint ## Lint, and run the tests that are not slow
	$(BIN)/pytest -n 2 -m "not slow" $(addprefix --ignore=tests/,$(SLOW_TO_IMPORT)) $(ARGS)

test: .venv/.dev .venv/.cdk ## Run all tests
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

lint: .venv/.dev ## Check style, types and imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench ## Compare pgdrain with a plain DELETE and other tools
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/.dev ## Drain under seeded faults
	$(BIN)/python -m tests.chaos $(ARGS)

frameworks: .venv/.dev $(FRAMEWORKS) ## Compare init's policies with each framework's own cleanup
	$(BIN)/python -m tests.frameworks $(ARGS)

picture: .venv/.dev ## Draw the README's pictures from real output
	$(BIN)/python docs/picture.py
	$(BIN)/python -m tests.report.picture docs/report.png

lock: $(UV) ## Update uv.lock and requirements.txt after a change to pyproject.toml
	$(UV) lock $(ARGS)
	$(UV) export --quiet --frozen --no-default-groups --extra cdk --no-hashes --no-annotate \
		--output-file requirements.txt

clean: ## Remove what the other targets made in this folder
	rm -rf .venv .tools cdk.out dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache \
		.ruff_cache
	find . -name __pycache__ -type d -prune -exec rm -rf {} +

# Debian's python3 comes without ensurepip, so a pip on its own will do as well.
$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "pgdrain needs Python 3.11 or later. Name one: make PYTHON=python3.13"; exit 1; }
	@echo "Installing uv into .tools"
	@if $(PYTHON) -m venv .tools/uv >/dev/null 2>&1; then \
		.tools/uv/bin/python -m pip install --quiet --disable-pip-version-check uv==$(UV_VERSION); \
	elif $(PYTHON) -m pip --version >/dev/null 2>&1; then \
		rm -rf .tools/uv && $(PYTHON) -m pip install --quiet --target .tools/uv uv==$(UV_VERSION); \
	else \
		echo "$(PYTHON) has neither venv nor pip. On Debian: apt install python3-venv"; exit 1; \
	fi

.venv/pyvenv.cfg: | $(UV)
	@$(UV) venv --quiet --allow-existing --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')" .venv

.venv/.demo: WANTED := --no-default-groups --extra demo
.venv/.bench: WANTED := --no-default-groups --extra demo --group bench
.venv/.dev: WANTED := --all-extras
.venv/.demo .venv/.bench .venv/.dev: pyproject.toml uv.lock | .venv/pyvenv.cfg $(UV)
	@echo "Installing Python packages into .venv"
	@$(SYNC) $(WANTED)
	@touch $@

# AWS publishes the `cdk` command on npm alone. It runs on Node from conda-forge.
.venv/.cdk: Makefile | .venv/.dev
	@echo "Installing Node and the CDK's command"
	@node=$$($(BIN)/python -c \
		'from pgdrain_cli.sandbox.programs import programs; print(programs("nodejs=22"))') && \
	PATH="$$node:$$PATH" npm install --loglevel=error --no-audit --no-fund --no-update-notifier \
		--ignore-scripts --cache .tools/npm --prefix $(CDK) aws-cdk@$(CDK_VERSION)
	@ln -sf ../../$(CDK)/node_modules/.bin/cdk $(BIN)/cdk
	@touch $@

# The pins are for Python 3.11. Airflow 2 runs on nothing later than 3.12.
.tools/frameworks/%/.installed: tests/frameworks/pins/%.txt | $(UV)
	@echo "Installing $* into $(@D)"
	@$(UV) venv --quiet --allow-existing --python 3.11 $(@D)
	@$(UV) pip sync --quiet --python $(@D) $<
	@touch $@
