# Every target sets up what it needs. To choose the interpreter of a new .venv: make test PYTHON=python3.13
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# Where the scripts leave what the machine lacks, or has in too old a version.
export PATH := $(CURDIR)/.tools/bin:$(PATH)
export PYTHON

.PHONY: demo test lint chaos bench check-deploy pins
.NOTPARALLEL:

demo: .venv/.stamp-run
	@scripts/install-redis.sh || echo "Going on without a Redis server." >&2
	@$(BIN)/signoff demo

# More processes than cores, since many tests wait for a deadline. tests/conftest.py sets the order.
test: .venv/.stamp-dev examples/typescript/node_modules
	@scripts/install-redis.sh
	@scripts/install-postgres.sh
	@scripts/install-browser.sh
	@scripts/install-provider.sh
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder

lint: .venv/.stamp-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: .venv/.stamp-dev
	@scripts/install-redis.sh
	@scripts/install-postgres.sh
	$(BIN)/python -m tests.chaos --decisions 10000 --replicas 1 $(if $(SEED),--seed $(SEED))

# All of them take about 75 minutes. For some: make bench ONLY="chain inline"
bench: .venv/.stamp-dev
	@scripts/install-redis.sh
	@scripts/install-postgres.sh
	@# agent-governance-toolkit-core needs an older cryptography than the one that is pinned.
	@grep -v '^cryptography==' constraints.txt >.venv/bench-constraints.txt
	$(subst constraints.txt,.venv/bench-constraints.txt,$(INSTALL)) -e '.[bench]'
	$(BIN)/python -m benchmarks $(ONLY)

check-deploy:
	@deploy/check.sh

pins:
	@scripts/pin-versions.sh

examples/typescript/node_modules: examples/typescript/package.json
	@cd $(@D) && npm install --silent --no-package-lock --no-audit --no-fund --no-update-notifier \
		--ignore-scripts && touch node_modules || echo "Going on without the TypeScript test." >&2

.venv/.stamp:
	@scripts/make-venv.sh .venv
	@touch $@

.venv/.stamp-run: .venv/.stamp pyproject.toml constraints.txt
	$(INSTALL) -e .
	@touch $@

.venv/.stamp-dev: .venv/.stamp pyproject.toml constraints.txt
	$(INSTALL) -e '.[dev]'
	@touch $@ .venv/.stamp-run
