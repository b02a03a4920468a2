PYTHON ?= python3
VENV ?= .venv
PROFILE ?= quick
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: figures test examples pytest lint exports export record bench gpu-check docs

figures: $(VENV)/.installed  ## reproduce all three papers; DATA=folder uses its masonry/, cracktip/ and crackmorph/
	xaipaper reproduce all --profile $(PROFILE) $(if $(DATA),--data "$(DATA)")

test: lint exports  ## everything that CI checks
	$(MAKE) --jobs 2 examples pytest

# One thread each, so that they run side by side and models train alike on any number of cores.
examples: $(VENV)/.dev
	TQDM_DISABLE=1 OMP_NUM_THREADS=1 nbdev-test --n-workers 0

pytest: $(VENV)/.dev
	TQDM_DISABLE=1 OMP_NUM_THREADS=1 pytest

lint: $(VENV)/.dev
	ruff check .
	ruff format --check .
	mypy xaipaper

exports: $(VENV)/.dev  ## the package is what the notebooks export; works on a copy, so it changes nothing
	@copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && cp -R nbs xaipaper pyproject.toml "$$copy" && \
	(cd "$$copy" && find xaipaper -name '*.py' ! -name __init__.py -delete && nbdev-export) && \
	diff -r -x __pycache__ xaipaper "$$copy/xaipaper" || { echo "xaipaper/ differs from nbs/: run make export"; exit 1; }

export: $(VENV)/.dev  ## after editing a notebook
	ruff format nbs
	nbdev-clean
	find xaipaper -name '*.py' ! -name __init__.py -delete
	nbdev-export

record: $(VENV)/.installed  ## copy what may be published of RUN, by default of the latest run
	xaipaper record $(or $(RUN),"$$(dirname "$$(ls -t figures/runs/*/run.json | head -1)")")

bench: $(VENV)/.dev  ## time us against the peers; DATA is the folder that holds bricks/ and crack500/
	python -m benchmarks $(if $(DATA),--data "$(DATA)") $(ARGS)

gpu-check: $(VENV)/.dev  ## the CUDA tests and the benchmark, in under eight minutes
	python -m benchmarks.gpu_check figures/runs/gpu-check.json

docs: $(VENV)/.dev  ## the site, in _docs/
	@command -v quarto >/dev/null || { echo "Install Quarto first: https://quarto.org, or conda-forge's quarto"; exit 1; }
	nbdev-test --n-workers 0 --save nbs/manual  # refreshes the pages that show recorded files
	nbdev-clean
	nbdev-docs

$(VENV)/.installed: settings.ini pyproject.toml
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev: settings.ini pyproject.toml
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed
