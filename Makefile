# Each target first creates .venv, and installs Java and Maven where it needs them.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEMO := out/demo
# In the order of their names, the files that take longest come early.
PYTEST := $(BIN)/python -m pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

.PHONY: help install java tools kernels vm-kernels job-kernels demo test test-all lint schemas bench race chaos fuzz

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-8s %s\n", $$1, $$2 }' Makefile

install: $(INSTALLED) java ## Install Berth in .venv, and what its local broker needs

demo: install ## Place a generated workload through Kafka
	@$(BIN)/berth generate --out $(DEMO) --force --machines 500 --hours 12 --cluster-size 100 \
		--grouped 0.1 --ganged 0.1 --urgent 0.01
	@$(BIN)/berth run --machines $(DEMO)/machines.csv --vms $(DEMO)/vms.csv --out $(DEMO)

test: install kernels ## Run the tests that need no more than the demo; ARGS go to pytest
	$(PYTEST) -m "not tools" $(ARGS)

test-all: install kernels tools .venv/libvirt ## Also those that need Chromium, Go, libvirt or Kubernetes
	$(PYTEST) $(ARGS)

lint: $(INSTALLED) ## Check style, formatting and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

schemas: $(INSTALLED) ## Write the .avsc files and the AsyncAPI document from the record types
	$(BIN)/python -m schemas.export
	$(BIN)/python -m streams.asyncapi > docs/asyncapi.json

bench: install ## Measure speed and memory
	$(BIN)/python -m benchmarks $(ARGS)

race: install tools ## Race kube-scheduler; ARGS go to the race
	$(BIN)/python -m benchmarks.race $(ARGS)

chaos: install ## Inject faults under load, then audit
	$(BIN)/python -m tests.chaos $(ARGS)

fuzz: $(INSTALLED) ## Fuzz the codec, the intake, the policy and the file readers; ARGS go to the fuzzer
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[fuzz]'
	$(BIN)/python -m tests.fuzz $(ARGS)

tools: $(INSTALLED) ## Install the programs that test-all and the race need
	@sh scripts/install-tools.sh .venv/tools

# Compiled beside other tests, the kernels would outlast a client's patience.
kernels: vm-kernels job-kernels

vm-kernels: $(INSTALLED)
	$(BIN)/python -c "from allocator.warm_up import warm_up; warm_up()"

job-kernels: $(INSTALLED)
	$(BIN)/python -c "from allocator.jobs.warm_up import warm_up; warm_up()"

.venv/libvirt: $(INSTALLED) | tools
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[libvirt]'
	@touch $@

java: $(INSTALLED)
	@sh scripts/install-java.sh .venv/java

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Berth needs Python 3.11 or later: make PYTHON=python3.11")'
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@touch $@
