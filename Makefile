# Each target makes the virtual environment that it needs. All that must be there is Python 3.11+.
PYTHON ?= python3
PYTHONS ?= python3.11 python3.12 python3.13 python3.14

.PHONY: demo test test-emulated test-gpu bench-gpu test-pythons test-lowest test-install lint fuzz fuzz-files bench conformance clean
.PRECIOUS: .venv-%/installed

demo: .venv-examples/installed
	.venv-examples/bin/python examples/digits.py

test: .venv-dev/installed
	.venv-dev/bin/python -m pytest -n 2 $(ARGS)

test-pythons:
	for python in $(PYTHONS); do \
		folder=.venv-$$(basename $$python) && $$python -m venv $$folder && \
		$$folder/bin/python -m pip install --quiet --editable '.[dev]' && \
		$$folder/bin/python -m pytest -n 2 $(ARGS) || exit; \
	done

# Each dependency at the lowest version that pyproject.toml allows; those have wheels for 3.11.
test-lowest:
	$(PYTHON) -m venv .venv-lowest
	.venv-lowest/bin/python -m pip install --quiet --editable '.[dev]' \
		$$(grep -E '^(dependencies|onnx) =' pyproject.toml | grep -oE '[a-z_]+>=[0-9.]+' | tr '>' =)
	.venv-lowest/bin/python -m pytest -n 2 $(ARGS)

test-install: .venv-dev/installed
	.venv-dev/bin/python tests/install.py $(ARGS)

# All of tests/gpu under the emulator; `make test` takes a sample.
test-emulated: .venv-dev/installed
	CONGEAL_TEST_ALL=1 .venv-dev/bin/python -m pytest -n 2 tests/gpu $(ARGS)

# These two need a GPU, and use what $(PYTHON) has already, so that they work without a network.
test-gpu:
	CONGEAL_TEST_GPU=1 $(PYTHON) -m pytest tests/gpu \
		$$($(PYTHON) -c 'import xdist; print("-n 8")' 2>/dev/null) $(ARGS)

bench-gpu:
	$(PYTHON) benchmarks/gpu.py $(ARGS)

lint: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

fuzz: .venv-dev/installed
	.venv-dev/bin/python -m tests.jit.fuzz --count 20000 --limit 300 $(ARGS)

fuzz-files: .venv-dev/installed
	.venv-dev/bin/python -m tests.jit.damage --count 10000 $(ARGS)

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
