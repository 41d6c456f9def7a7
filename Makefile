PYTHON ?= python3
BIN := .venv/bin
DATA := bayesapprox/datasets
EXPERIMENTS := $(filter-out experiments/common.py,$(wildcard experiments/*.py))

.PHONY: demo test lint figures audit benchmark docs test-installs $(EXPERIMENTS)

demo: .venv/installed
	$(BIN)/bayesapprox compare $(DATA)/orings.csv --target damaged --test $(DATA)/orings-launch.csv --out results

test: .venv/installed-test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

figures: .venv/installed
	$(MAKE) --no-print-directory -j 2 $(EXPERIMENTS)

$(EXPERIMENTS):
	OMP_NUM_THREADS=1 $(BIN)/python $@

audit: .venv/installed
	$(BIN)/python -m experiments.audit.run

benchmark: .venv/installed-peers
	set -e; for name in everyday peers hard slow groups tmb hierarchies crossed many regressions model_check partition scale habitat networks; do $(BIN)/python -m experiments.benchmarks.$$name; done

docs: .venv/installed-docs
	rm -rf build/manual
	mkdir -p build/manual/$(DATA)
	cp -R README.md LICENSE docs experiments figures build/manual
	cp $(DATA)/README.md build/manual/$(DATA)
	$(BIN)/mkdocs build --strict --config-file docs/mkdocs.yml

test-installs:
	.ci/installs

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@ .venv/installed
