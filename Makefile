# Settings: give them on the command line, as in `make reproduce PROFILE=paper JOBS=2`.
PROFILE =
DATA =
ONLY =
AFRESH =
DEVICE =
JOBS =
THREADS =
SCHEDULER =
AVX2 =

# A path goes through the environment unexpanded, so spaces, quotes and $ in it stay as typed.
unexport DATA
reproduce lab: export PFS_DATA := $(value DATA)
lab: export PFS_PROFILE := $(or $(PROFILE),sample)
reproduce lab: export PFS_AFRESH := $(AFRESH)
# With a cluster, DEVICE is the workers', and this machine may lack it.
export PFS_DEVICE := $(if $(SCHEDULER),,$(DEVICE))
export PFS_CLUSTER_DEVICE := $(DEVICE)
export PFS_JOBS := $(JOBS)
export PFS_THREADS := $(THREADS)
export PFS_SCHEDULER := $(SCHEDULER)
export PYTHONPATH := $(CURDIR):$(CURDIR)/notebooks$(if $(PYTHONPATH),:$(PYTHONPATH))

# An active conda environment or virtualenv serves if it has Python 3.15 and what the target needs; otherwise .venv does.
MODULES = torch numba scipy sklearn pandas seaborn tqdm
ifneq ($(filter-out bench gpu,$(MAKECMDGOALS)),)
MODULES += cv2 kan yaml mlxtend pooch safetensors loky papermill jupyterlab ipywidgets
endif
MODULES += $(if $(filter test lint,$(MAKECMDGOALS)),nbval xdist ruff mypy hatchling hypothesis distributed) $(if $(SCHEDULER),distributed)
MODULES += $(if $(filter gpu,$(MAKECMDGOALS)),pytest)
ACTIVE := $(if $(VIRTUAL_ENV)$(CONDA_PREFIX),$(shell python -c \
	"import sys, importlib.util as u; sys.version_info >= (3, 15) and all(map(u.find_spec, sys.argv[1:])) and print('yes')" $(MODULES)))
PYTHON = $(if $(ACTIVE),python,.venv/bin/python)
SETUP = $(if $(ACTIVE),,.venv/installed)

.PHONY: help reproduce figures publish lab bench gpu test lowest lint
.NOTPARALLEL:

help:  ## This list
	@sed -n 's/^\([a-z]*\):.*## /make \1|/p' Makefile | awk -F'|' '{printf "%-15s %s\n", $$1, $$2}'

reproduce: $(SETUP)  ## Run the notebooks into build/ (PROFILE=paper DATA=path ONLY="03 07:mnist" AFRESH=1 DEVICE= JOBS= SCHEDULER=)
	@$(PYTHON) -m study reproduce $(ONLY) --profile $(or $(PROFILE),sample) --data="$$PFS_DATA"

figures: $(SETUP)  ## Draw the charts again from figures/tables/, into build/figures/
	@$(PYTHON) -m study figures

publish: $(SETUP)  ## Copy finished notebooks, their records and the timings into the tracked tree; restate the findings and the README
	@$(PYTHON) -m study publish $(ONLY) --profile $(or $(PROFILE),paper)

lab: $(SETUP)  ## Open the notebooks in JupyterLab
	PFS_DATA="$${PFS_DATA:+$$(realpath -- "$$PFS_DATA")}" $(PYTHON) -m jupyterlab notebooks

# The peers go in without their dependencies: convkan asks for torchvision, which would replace torch, and never uses it.
bench: $(SETUP) $(if $(ACTIVE),,.venv/peers)  ## Time us beside the peers, into build/benchmarks/ (DEVICE=cuda, or AVX2=1)
	$(PYTHON) -m benchmarks.speed --device="$(DEVICE)" --only="$(ONLY)" $(if $(AVX2),--avx2)

# The first line fails without CUDA, where the tests would only be skipped.
gpu: $(SETUP) $(if $(ACTIVE),,.venv/peers)  ## On a machine with CUDA: its tests, then the timings, into build/benchmarks/
	$(PYTHON) -c "import torch; print(torch.cuda.get_device_name())"
	$(PYTHON) -m pytest -q --noconftest tests/test_cuda*.py -k "not stand-in"
	$(PYTHON) -m benchmarks.speed --device=cuda --only="$(ONLY)"

# Waiting threads must sleep, or the two processes would spin on each other's cores.
test: export OMP_WAIT_POLICY = PASSIVE
test: export OPENBLAS_NUM_THREADS = 1
test: lint  ## ruff, mypy, pytest, and the notebooks under nbval with an empty cache
	$(PYTHON) -m pytest -q -n 2 --dist loadfile
	rm -rf build/nbval
	PFS_BUILD="$$PWD/build/nbval" PFS_PROFILE=sample PFS_DATA= $(PYTHON) -m pytest -q -n 2 --dist loadfile --nbval-lax --nbval-current-env notebooks --ignore notebooks/11_findings.ipynb
	PFS_BUILD="$$PWD/build/nbval" $(PYTHON) -m pytest -q --nbval --nbval-current-env notebooks/11_findings.ipynb

lowest:  ## The library's tests, at the lowest versions that pyproject.toml allows
	python3 -m venv --clear build/lowest
	build/lowest/bin/python -m pip install --quiet uv
	build/lowest/bin/uv pip install --quiet --python build/lowest --resolution lowest-direct --editable ".[test]"
	NUMBA_CACHE_DIR="$$PWD/build/lowest/kernels" build/lowest/bin/python -m pytest -q -m library

lint: $(SETUP)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

.venv/installed: pyproject.toml constraints.txt
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[test]"
	touch $@

.venv/peers: .venv/installed
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --no-deps inkan convkan
	touch $@
