PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench validate

demo: .venv/base
	$(BIN)/dubio combine example:kaon-mass

test: .venv/with-test
	$(BIN)/pytest -n 2

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/with-bench
	$(BIN)/python bench/toys.py
	$(BIN)/python bench/general_speed.py
	$(BIN)/python bench/verbs.py

validate: .venv/with-bench
	$(BIN)/python bench/global_maximum.py
	$(BIN)/python bench/coverage_table.py
	$(BIN)/python bench/interval_precision.py
	$(BIN)/python bench/general_maximum.py
	$(BIN)/python bench/general_coverage.py
	$(BIN)/python bench/gvm_agreement.py

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/with-%: .venv/base
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
