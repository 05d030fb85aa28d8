PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-long lint bench validate

demo: .venv/base
	$(BIN)/dubio combine example:kaon-mass

test: .venv/with-test
	$(BIN)/pytest -n 2

test-long: .venv/with-test
	$(BIN)/pytest -n 2 --long

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/with-bench
	$(BIN)/python bench/toys.py
	$(BIN)/python bench/toy_profile.py
	$(BIN)/python bench/general_speed.py
	$(BIN)/python bench/verbs.py
	$(BIN)/python bench/scan.py
	$(BIN)/python bench/gradients.py
	$(BIN)/python bench/sampling_speed.py
	$(BIN)/python bench/studies.py
	$(BIN)/python bench/belts.py
	$(BIN)/python bench/reading.py
	$(BIN)/python bench/pdg_review.py

validate: .venv/with-bench
	$(BIN)/python bench/global_maximum.py
	$(BIN)/python bench/coverage_table.py
	$(BIN)/python bench/interval_precision.py
	$(BIN)/python bench/general_maximum.py
	$(BIN)/python bench/general_coverage.py
	$(BIN)/python bench/region_coverage.py
	$(BIN)/python bench/gvm_agreement.py
	$(BIN)/python bench/hierarchical_coverage.py
	$(BIN)/python bench/gradient_checks.py verbs
	$(BIN)/python bench/gradient_checks.py expectations
	$(BIN)/python bench/sampling_agreement.py
	$(BIN)/python bench/custom_coverage.py 1000
	$(BIN)/python bench/tails.py
	$(BIN)/python bench/counting_coverage.py

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/with-%: .venv/base
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
