# `make demo` and `make test` each work alone on a fresh Debian or Ubuntu machine.

BIN := .venv/bin
COMPILED := $(shell find fairhose -name '*.proto' -o -name '*.[ch]')
SOURCE := $(shell find fairhose -name '*.py' -not -name '*_pb2*')

.PHONY: demo test test-quick test-lowest test-kernel lint install packages

demo: install
	scripts/as-root $(BIN)/fairhose demo --out fairhose-demo

test: install .venv-light/ready .venv-ryu/ready
	scripts/as-root scripts/test $(PYTEST_ARGS)

test-quick: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --ignore tests/lab --ignore tests/kernel \
	    -m 'not slow' $(PYTEST_ARGS)

test-lowest: .venv-lowest/ready
	scripts/as-root scripts/test-lowest $(PYTEST_ARGS)

test-kernel: install .venv-light/ready
	scripts/system-packages --guest
	scripts/test-kernel $(PYTEST_ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/ready

# The quick tests need none of the lab's packages, so they never ask for sudo.
packages:
ifneq ($(MAKECMDGOALS),test-quick)
	@scripts/system-packages
endif

.venv/ready: pyproject.toml constraints.txt setup.py $(COMPILED) | packages
	test -x $(BIN)/pip || { python=$$(scripts/system-packages --python) && "$$python" -m venv .venv; }
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	@echo "Compiling the kernels, once"
	$(BIN)/fairhose delay what-if examples/routing.yaml examples/routing-demands.csv >/dev/null
	touch $@

# What a host or a client installs. It holds a copy of the source, so it follows every change.
.venv-light/ready: light/pyproject.toml light/setup.py setup.py $(SOURCE) $(COMPILED) \
    | .venv/ready
	$(BIN)/python -m venv --clear .venv-light
	.venv-light/bin/pip install --quiet ./light
	touch $@

# The lowest versions have wheels for Python 3.11, but not all of them for later ones.
.venv-lowest/ready: pyproject.toml constraints.txt setup.py scripts/lowest-versions \
    $(COMPILED) | packages
	python=$$(PYTHON=$${PYTHON:-python3.11} scripts/system-packages --python) && \
	    "$$python" -m venv --clear .venv-lowest
	.venv-lowest/bin/python scripts/lowest-versions > .venv-lowest/constraints.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/constraints.txt \
	    --editable '.[dask]' hypothesis pytest
	touch $@

# Ryu 4.34 builds only with an old setuptools, so it gets an environment that borrows the rest.
# That setuptools needs Python 3.11. With a later one, the test under Ryu is skipped outside CI.
.venv-ryu/ready: | .venv/ready
	$(BIN)/python -m venv .venv-ryu
	if $(BIN)/python -c 'import sys; sys.exit(sys.version_info >= (3, 12))'; then \
	    .venv-ryu/bin/pip install setuptools==67.6.1 wheel pbr && \
	    .venv-ryu/bin/pip install --no-build-isolation ryu==4.34 'eventlet==0.41.*'; \
	fi
	echo "import site; site.addsitedir('$$(echo "$(CURDIR)"/.venv/lib/python*/site-packages)')" \
	    > "$$(echo .venv-ryu/lib/python*/site-packages)/fairhose.pth"
	touch $@
