BIN := .venv/bin

.PHONY: setup demo test lint bench

setup:
	@scripts/setup

demo: setup
	@PATH="$(CURDIR)/$(BIN):$$PATH" scripts/demo

test:
	@scripts/setup tests
	$(BIN)/pytest -n auto --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: setup
	$(BIN)/python -m benchmarks
