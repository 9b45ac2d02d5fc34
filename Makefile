PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint chaos bench bench-million clean

demo: .venv/.lab
	$(BIN)/python -m tools.demo

test: .venv/.dev
	$(BIN)/python -m tools.programs
	$(BIN)/pytest -n 3 --dist loadfile -m 'not slow' $(ARGS)

test-all: .venv/.dev
	$(BIN)/python -m tools.programs
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

chaos: .venv/.dev
	$(BIN)/python -m tools.chaos $(ARGS)

bench: .venv/.dev
	$(BIN)/python -m bench $(ARGS)

bench-million: .venv/.dev
	$(BIN)/python -m bench --part million $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv .lab .demo dist

.venv/.%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
