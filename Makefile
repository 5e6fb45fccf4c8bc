PYTHON ?= python3
NEWEST_PYTHON ?= python3.13
BIN := .venv/bin
QUICK := -n 2 --dist worksteal -m "not slow"

.PHONY: reproduce test test-newest test-lowest test-wheel test-all lint docs cuda

reproduce: .venv/.installed
	$(BIN)/jcomp-reproduce --out results $(ARGS)

test: .venv/.installed
	$(BIN)/pytest $(QUICK) $(ARGS)

test-newest test-lowest: test-%: .venv-%/.installed
	.venv-$*/bin/pytest $(QUICK) $(ARGS)

# The wheel is built from the source archive, and runs without extras, outside the checkout.
test-wheel: .venv/.installed
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && \
	$(BIN)/uv build --quiet --out-dir $$folder && \
	$(BIN)/uv venv --quiet --python $(PYTHON) $$folder/venv && \
	$(BIN)/uv pip install --quiet --python $$folder/venv $$folder/*.whl && \
	cd $$folder && \
	venv/bin/jcomp-reproduce pyramid --config $(CURDIR)/configs/quick.toml --out paper && \
	venv/bin/python -c "import numpy as np; np.save('a', np.random.poisson(3, (60, 9)))" && \
	venv/bin/jcomp epca a.npy --out counts

test-all: .venv/.installed
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.installed
	$(BIN)/mkdocs build --strict

# XLA's CUDA compiler, which needs no card. It lies apart, so that JAX does not look for one.
cuda: .venv/.installed
	version=$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)') && \
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/cuda \
		jax-cuda12-pjrt==$$version jax-cuda12-plugin==$$version nvidia-cuda-nvcc-cu12

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv-newest/.installed: .venv/.installed
	$(BIN)/uv venv --quiet --clear --python $(NEWEST_PYTHON) $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --editable ".[test]" "pandas>=3"
	touch $@

.venv-lowest/.installed: .venv/.installed
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --editable ".[test]" --resolution lowest-direct
	touch $@
