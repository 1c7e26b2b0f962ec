# Each target makes the virtual environment that it needs. All that must be there is Python 3.11+.
PYTHON ?= python3

.PHONY: demo test lint fuzz bench conformance clean
.PRECIOUS: .venv-%/installed

demo: .venv-examples/installed
	.venv-examples/bin/python examples/digits.py

test: .venv-dev/installed
	.venv-dev/bin/python -m pytest -n 2 $(ARGS)

lint: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

fuzz: .venv-dev/installed
	.venv-dev/bin/python -m tests.jit.fuzz --count 20000 $(ARGS)

bench: .venv-peers/installed
	.venv-peers/bin/python benchmarks/run.py $(ARGS)

conformance: .venv-conformance/installed
	.venv-conformance/bin/python -m conformance $(ARGS)

clean:
	rm -rf .venv-*/

# `.venv-NAME` holds congeal with the extra NAME of pyproject.toml.
.venv-%/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("congeal needs Python 3.11 or newer; try: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
