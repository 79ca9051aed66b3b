PYTHON ?= python3
SEED ?= 1
EDITS ?= 10000
VENV := .venv
BIN := $(VENV)/bin
IMAGE_PYTHON := $(shell sed -n 's/^ARG PYTHON_VERSION=//p' Dockerfile)

.PHONY: demo test test-image-python test-lowest lint format api verify chaos bench lock

demo: $(VENV)/.installed
	$(BIN)/python examples/demo/demo.py

test: $(VENV)/.installed
	$(BIN)/python -m compileall -q hookop  # many tests start it afresh
	$(BIN)/pytest -n 3 --dist worksteal  # on two cores too, as the tests mostly wait

# With the Dockerfile's Python, from conda-forge, and the packages that the image has.
test-image-python: $(VENV)/.installed
	python=$$($(BIN)/python -m tests.support.conda_python $(IMAGE_PYTHON)) \
		&& $(BIN)/uv venv --quiet --clear --python "$$python" .venv-image
	$(BIN)/uv pip install --quiet --system-certs --python .venv-image -c constraints.txt --editable '.[tracing]' pytest pytest-timeout
	.venv-image/bin/pytest tests/kube/test_end_to_end.py

# With the lowest version of each dependency that pyproject.toml allows.
test-lowest: $(VENV)/.installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --system-certs --python .venv-lowest --resolution lowest-direct --editable . \
		$$(grep -E '^pytest(-timeout)?==' constraints.txt)
	.venv-lowest/bin/pytest tests/test_dependencies.py

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

api: $(VENV)/.installed
	$(BIN)/python api/generate.py

verify: $(VENV)/.installed
	$(BIN)/python -m tests.promise.verify

chaos: $(VENV)/.installed
	$(BIN)/python -m tests.chaos.storm --objects 500 --edits $(EDITS) --seed $(SEED)
	$(BIN)/python -m tests.chaos.storm --objects 500 --edits $(EDITS) --seed $(SEED) --shards 8 --faults 24
	REFUSAL_SECONDS=65 $(BIN)/pytest -n 2 tests/faults -k every_write_is_refused

bench: $(VENV)/.installed
	$(BIN)/python -m compileall -q hookop
	$(BIN)/python -m benchmarks

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hookop needs Python 3.11 or later: set PYTHON=")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# The newest versions that pyproject.toml allows.
lock:
	$(PYTHON) -m venv --clear .venv-lock
	.venv-lock/bin/pip install --quiet --editable '.[dev]'
	.venv-lock/bin/pip freeze --exclude-editable > constraints.txt
	rm -r .venv-lock
