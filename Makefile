PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --only-binary :all:
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --dist loadfile

REFERENCE := .venv-compiled
MAMBA ?= micromamba

DEVICE ?= cuda

.PHONY: app demo test test-all test-compiled gpu-check lint

app: $(VENV)/installed
	$(BIN)/python tools/misc/demo.py --app $(OPTIONS)

demo: $(VENV)/installed
	$(BIN)/python tools/misc/demo.py

test: $(VENV)/installed
	$(PYTEST) -m 'not slow' $(TESTS)

test-all: $(VENV)/installed
	$(PYTEST) $(TESTS)

# Compares our ops with fresh outputs of compiled mmcv, instead of the stored ones.
test-compiled: $(VENV)/installed $(REFERENCE)/installed
	$(REFERENCE)/bin/python tests/stack/mmcv_cases.py $(REFERENCE)/ops.npz
	MMCV_RECORD=$(REFERENCE)/ops.npz $(BIN)/python -m pytest tests/stack/test_mmcv_ext.py

# It installs nothing, so that it runs offline: without $(VENV) it takes $(PYTHON) as it is.
gpu-check:
	HF_HUB_OFFLINE=1 PYTHONPATH=.:$$PYTHONPATH $(if $(filter cpu,$(DEVICE)),CUDA_VISIBLE_DEVICES=) \
		$(or $(wildcard $(BIN)/python),$(PYTHON)) tools/misc/gpu_check.py --device $(DEVICE)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable '.[dev]'
	@if $(PIP) --dry-run --no-deps onnxruntime 2>/dev/null; then $(PIP) --editable '.[onnx]'; \
	else echo 'ONNX Runtime has no build for this Python, so export is unavailable.'; fi
	touch $@

$(REFERENCE)/installed:
	$(MAMBA) create --quiet --yes --prefix ./$(REFERENCE) --channel conda-forge 'mmcv=2.1.0=cpu*' \
		pip 'setuptools<81'
	$(REFERENCE)/bin/python -m pip install --quiet --only-binary :all: opencv-python-headless 'numpy<2'
	touch $@
