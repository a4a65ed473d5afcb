# Every target uses the active virtualenv, or else sets up .venv.
VENV := $(or $(VIRTUAL_ENV),.venv)
PYTHON := "$(VENV)/bin/python"

.DEFAULT_GOAL := help
.PHONY: help demo test soak lint format protos check-protos clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-14s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: install-base ## Evolve a circle packing on the local engine
	@$(PYTHON) -m ae_grpc.client

test: install-dev ## Run the tests
	$(PYTHON) -m pytest -n auto

soak: install-dev ## Run the chaos test at full length, which takes minutes
	$(PYTHON) -m pytest -s --soak tests/chaos

lint: install-dev ## Run ruff and mypy
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

format: install-dev ## Format the code
	$(PYTHON) -m ruff check --fix-only
	$(PYTHON) -m ruff format

protos: install-protos ## Generate the stubs in ae_grpc/v1alpha
	$(PYTHON) scripts/generate_stubs.py

check-protos: install-protos ## Fail if the committed stubs are stale
	$(PYTHON) scripts/generate_stubs.py --check

clean: ## Remove .venv and the tools' caches
	rm -rf .venv dist .hypothesis .mypy_cache .pytest_cache .ruff_cache

# Installs the project with one extra. The stamp holds what was installed, and from where.
install-%:
	@test -x $(PYTHON) || python3 -m venv "$(VENV)"
	@stamp="$(VENV)/.ae-grpc-$*"; wanted="$(CURDIR) $$(cksum < pyproject.toml)"; \
	if [ "$$(cat "$$stamp" 2>/dev/null)" != "$$wanted" ]; then \
		echo "Installing ae-grpc into $(VENV)"; \
		$(PYTHON) -m pip --version > /dev/null 2>&1 || $(PYTHON) -m ensurepip > /dev/null; \
		$(PYTHON) -m pip install --quiet --editable ".$(if $(filter base,$*),,[$*])" \
			&& echo "$$wanted" > "$$stamp"; \
	fi
