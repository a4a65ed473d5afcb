# Every target uses the active virtualenv, or else sets up .venv.
VENV := $(or $(VIRTUAL_ENV),.venv)
PYTHON := "$(VENV)/bin/python"
BUF := "$$(cd "$(VENV)" && pwd)/bin/buf"
GENERATOR := build/generator
OLDEST := build/oldest
GRPCURL := build/bin/grpcurl
IMAGE := build/image
NODE_MODULES := clients/node/node_modules/.package-lock.json
AXE := tests/browser/node_modules/.package-lock.json
GENERATORS := $(GENERATOR)/installed build/bin/protoc-gen-go $(NODE_MODULES)

OLDEST_TESTS := tests/contract tests/proxy/store tests/proxy/leases tests/proxy/outbox tests/proxy/telemetry \
	tests/proxy/services/test_access.py tests/cli/test_results.py tests/test_docs.py

.DEFAULT_GOAL := help
.PHONY: help demo test test-bubblewrap test-oldest test-polyglot test-ray test-browser test-deploy soak bench lint format protos stubs check-protos baseline imports clients examples clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: install-base ## Evolve a circle packing on the local engine
	@$(PYTHON) -m ae_grpc.client

test: install-dev ## Run the tests
	$(PYTHON) -m pytest -n auto

test-bubblewrap: install-dev ## Test that judge and candidate stay apart under bubblewrap too
	$(PYTHON) -m pytest -n auto --system bubblewrap tests/judge/test_candidate.py tests/judge/test_cheats.py

test-oldest: install-dev ## Test the client and the proxy on the lowest versions that we declare
	"$(VENV)/bin/uv" venv --quiet --clear --python $(PYTHON) $(OLDEST)
	"$(VENV)/bin/uv" pip install --quiet --python $(OLDEST) --resolution lowest-direct --editable ".[test,plot]"
	LD_PRELOAD="$(OLD_SQLITE)" $(OLDEST)/bin/python -m pytest -n auto $(OLDEST_TESTS)

test-polyglot: install-dev examples $(GRPCURL) ## Test the Go and Node clients, the example workers and grpcurl
	PATH="$(CURDIR)/build/bin:$$PATH" $(PYTHON) -m pytest -o addopts= -n auto tests/polyglot

test-ray: install-dev ## Test on a two-node Ray cluster, which needs Linux's namespaces
	$(PYTHON) -m pytest -o addopts= tests/ray

test-browser: install-dev $(AXE) ## Test the dashboard, which needs Chromium and npm on PATH
	$(PYTHON) -m pytest -o addopts= -n auto tests/browser

test-deploy: install-dev ## Test the chart, its pods and the alerts, which needs root, helm and promtool
	"$(VENV)/bin/uv" venv --quiet --clear --relocatable --python $(PYTHON) $(IMAGE)
	"$(VENV)/bin/uv" pip install --quiet --python $(IMAGE) --compile-bytecode --refresh-package ae-grpc \
		"$$(grep -o '\.\[.*\]' proxy/Dockerfile)"
	PATH="$(CURDIR)/build/bin:$$PATH" bwrap --dev-bind / / --unshare-net $(PYTHON) -m pytest -o addopts= tests/deploy

soak: install-dev ## Run the chaos test at full length, which takes minutes
	$(PYTHON) -m pytest -s --soak tests/chaos

bench: install-dev ## Measure speed. GOOGLE=VIRTUALENV compares with Google's clients in it
	$(PYTHON) -m benchmarks $(if $(GOOGLE),--google "$(GOOGLE)")

lint: install-dev ## Run ruff and mypy, and check the direction of imports
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	"$(VENV)/bin/lint-imports" --no-logo

format: install-dev ## Format the code
	$(PYTHON) -m ruff check --fix-only
	$(PYTHON) -m ruff format

protos: install-base $(GENERATOR)/installed ## Generate the Python stubs
	$(GENERATOR)/bin/python scripts/generate_stubs.py python

stubs: $(GENERATORS) ## Generate the Python, Go and Node stubs, which needs Go and Node
	$(GENERATOR)/bin/python scripts/generate_stubs.py python go node

check-protos: imports $(GENERATORS) ## Lint the protos; fail on stale stubs or a break
	$(GENERATOR)/bin/python scripts/generate_stubs.py --check python go node
	$(BUF) lint protos
	$(BUF) breaking protos --against buf.baseline.binpb

baseline: imports ## Make today's protos the ones that later changes must not break
	$(BUF) build protos --exclude-source-info --output buf.baseline.binpb

clients: $(NODE_MODULES) ## Check the Go and Node clients, and pack the npm package into build/
	cd clients/go && test -z "$$(gofmt -l .)" && go mod tidy -diff && go vet ./... && go test -timeout 1m ./...
	mkdir -p build && cd clients/node && npm pack --loglevel warn --pack-destination ../../build && npm test --silent

examples: clients ## Build the example workers, which needs Go, Node and Maven
	$(MAKE) -C examples

# Google's protos that ours import, for buf.
imports: install-dev
	@$(PYTHON) -m ae_grpc.client protos --export build/protos > /dev/null

$(GENERATOR)/installed: scripts/generator.txt
	python3 -m venv --clear $(GENERATOR)
	$(GENERATOR)/bin/python -m pip install --quiet --requirement $<
	@touch $@

build/bin/protoc-gen-go: Makefile
	GOBIN="$(CURDIR)/build/bin" go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
	GOBIN="$(CURDIR)/build/bin" go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
	@touch $@

# It holds the generator of the Node stubs too.
$(NODE_MODULES): clients/node/package-lock.json
	cd clients/node && npm ci --loglevel error --no-audit --no-fund

$(AXE): tests/browser/package-lock.json
	cd tests/browser && npm ci --loglevel error --no-audit --no-fund

$(GRPCURL):
	GOBIN="$(CURDIR)/build/bin" go install github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.9.3

clean: ## Remove .venv and the tools' caches
	rm -rf .venv build dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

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
