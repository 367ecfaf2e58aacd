BIN := .venv/bin
# From the root directory, since pyenv's python3 fails here if it lacks the version in .python-version.
SET_UP := cd / && python3 "$(CURDIR)/scripts/set_up_environment.py"

.PHONY: run install install-dev install-bench test lint bench docs wheel-check

run: install
	@exec $(BIN)/pinnweb serve $(if $(PORT),--port $(PORT))

install:
	@$(SET_UP)

install-dev install-bench: install-%:
	@$(SET_UP) $*

test: install-dev
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: install-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PINNWEB_HOME=.venv/lint-data $(BIN)/mypy
	$(BIN)/lint-imports

bench: install-bench
	$(BIN)/python -m benchmarks $(ARGS)

docs: install
	$(BIN)/python -m docs.key_reference

wheel-check: install-dev
	$(BIN)/python .ci/check_install.py $(ARGS)
