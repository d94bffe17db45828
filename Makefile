# Each target first creates .venv, and installs Java and Maven where it needs them.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEMO := out/demo

.PHONY: help install java tools demo test lint schemas bench race chaos

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-8s %s\n", $$1, $$2 }' Makefile

install: $(INSTALLED) java ## Install Berth in .venv, and what its local broker needs

demo: install ## Place a generated workload through Kafka
	@$(BIN)/berth generate --out $(DEMO) --force --machines 500 --hours 12 --cluster-size 100 \
		--grouped 0.1 --ganged 0.1 --urgent 0.01
	@$(BIN)/berth run --machines $(DEMO)/machines.csv --vms $(DEMO)/vms.csv --out $(DEMO)

test: install tools .venv/libvirt ## Run the tests; ARGS go to pytest
	@# Compiled beside other tests, the kernels would outlast a client's patience.
	$(BIN)/python -c "from allocator.warm_up import warm_up; warm_up()"
	$(BIN)/python -c "from allocator.jobs.warm_up import warm_up; warm_up()"
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile $(ARGS)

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

tools: $(INSTALLED) ## Install the programs that the tests and the race need
	@sh scripts/install-tools.sh .venv/tools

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
