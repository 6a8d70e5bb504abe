# Each target sets up what it needs. A stamp file in the environment records what is installed.

PYTHON ?= python3
INSTALL = -m pip install --disable-pip-version-check -c constraints.txt
REQUIREMENTS = pyproject.toml constraints.txt

.PHONY: demo test benchmark gpu

demo: .venv/examples.stamp
	.venv/bin/python examples/demo.py

test: .venv/dev.stamp
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/python -m pytest -n 2 --dist loadgroup

# The peers pin versions of their own, so they get an environment of their own.
benchmark: .venv-bench/peers.stamp
	.venv-bench/bin/python -m benchmarks

# Installs nothing: a GPU machine comes with the torch and Triton that suit its driver.
gpu:
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('No CUDA device found.')"
	$(PYTHON) -m pytest tests/ops tests/device tests/test_batch.py
	$(PYTHON) -m benchmarks.gpu

.venv/bin/pip .venv-bench/bin/pip:
	$(PYTHON) -m venv $(@:/bin/pip=)

.venv/examples.stamp: $(REQUIREMENTS) | .venv/bin/pip
	.venv/bin/python $(INSTALL) -e ".[examples]"
	touch $@

# TorchRec asks for FBGEMM's CUDA build and an old torchmetrics, so its needs are listed by hand.
.venv/dev.stamp: $(REQUIREMENTS) | .venv/bin/pip
	.venv/bin/python $(INSTALL) -e ".[dev]" tensordict pyre-extensions
	.venv/bin/python $(INSTALL) --no-deps torchrec fbgemm-gpu-cpu
	touch $@ .venv/examples.stamp

.venv-bench/peers.stamp: $(REQUIREMENTS) | .venv-bench/bin/pip
	.venv-bench/bin/python $(INSTALL) -e ".[peers]"
	touch $@
