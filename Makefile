PYTHON ?= python3
# Ray, atheris and conda-forge's PyTorch have no builds for a later one.
PINNED := $(shell cat .python-version)
VENV := .venv
BIN := $(VENV)/bin
LINT_VENV := .venv-lint
BENCH_VENV := .venv-bench
TORCH_VENV := .venv-torch
# A small one, since the cluster tests ship the whole of it.
CLUSTERS_VENV := .venv-clusters
PYTEST := $(CLUSTERS_VENV)/bin/pytest -q
FAULT_PACKAGES := curl faketime nftables
SOAK := $(CLUSTERS_VENV)/bin/pytest -q --timeout 0 tests_clusters/faults --seed $(or $(SEED),0)
PLAIN_BENCHES := $(addprefix bench-,yardstick pools hosts commands services mesos packing shipping)
BENCHES := $(PLAIN_BENCHES) $(addprefix bench-,managers yarn kubernetes slurm groups batch dashboard)
VENVS := $(VENV) $(LINT_VENV) $(BENCH_VENV) $(CLUSTERS_VENV)

# Run as users do, whatever this shell has set.
unexport PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE SKERRY_CLUSTER

.PHONY: demo test test-clusters soak lint bench $(BENCHES) bench-scale clean

demo: $(VENV)/.test
	$(BIN)/skerry run examples/search.py:main

test: $(VENV)/.test
	$(BIN)/pytest -q -n 3 --dist worksteal

# Needs root on Debian.
test-clusters: $(VENV)/.test $(CLUSTERS_VENV)/.test-clusters $(TORCH_VENV)/.torch
	tools/install-packages redis-server etcd-server etcd-client nginx-light $(FAULT_PACKAGES)
	$(PYTEST) tests_clusters/services
	$(PYTEST) -n 3 --timeout 300 tests_clusters/faults
	$(PYTEST) tests_clusters/guards
	$(PYTEST) tests_clusters/large
	tools/test-dask
	tools/test-browser
	tools/with-cluster kubernetes tools/test-apps tests_clusters/kubernetes
	tools/with-cluster mesos tools/test-apps tests_clusters/mesos
	tools/with-cluster mesos-secure $(PYTEST) tests_clusters/mesos
	tools/with-cluster --install slurm
	# The first of these spends three minutes waiting for time limits.
	tools/with-cluster slurm $(PYTEST) -n 3 tests_clusters/slurm/test_slurm_time_limit.py & \
	tools/with-cluster slurm tools/test-apps tests_clusters/slurm -k 'not time_limit and not logistic'; \
	jobs=$$?; wait $$! && exit $$jobs
	tools/with-cluster slurm $(BIN)/pytest -q tests_clusters/slurm -k logistic
	tools/with-cluster slurm $(TORCH_VENV)/bin/python -m pytest -q tests_clusters/torch
	tools/with-cluster --install yarn-kerberos
	$(CLUSTERS_VENV)/bin/python -m pip install -q -e '.[kerberos]'
	tools/test-yarn yarn
	tools/test-yarn yarn-kerberos
	tools/with-cluster yarn $(PYTEST) tests_clusters/yarn -k 'not test_skerry'
	tools/with-cluster yarn-kerberos $(PYTEST) tests_clusters/yarn -k 'not test_skerry'
	tools/with-cluster yarn-expiry $(PYTEST) tests_clusters/yarn/test_skerry.py
	tools/with-cluster yarn-ha $(PYTEST) tests_clusters/yarn

# Needs root, and takes about two hours. SEED chooses other faults.
soak: $(CLUSTERS_VENV)/.test-clusters
	tools/install-packages $(FAULT_PACKAGES)
	$(CLUSTERS_VENV)/bin/python -m skerry.testing 0 99999
	$(SOAK) --faults 334
	for manager in kubernetes mesos slurm yarn-ha; do tools/with-cluster $$manager $(SOAK) --faults 17 || exit; done

lint: $(LINT_VENV)/.lint
	$(LINT_VENV)/bin/ruff check .
	$(LINT_VENV)/bin/ruff format --check .
	$(LINT_VENV)/bin/mypy
	$(LINT_VENV)/bin/lint-imports --no-logo

# All of docs/performance.md, which takes about an hour. It needs root. Each part takes ARGS.
bench: $(BENCHES)

$(PLAIN_BENCHES): bench-%: $(BENCH_VENV)/.bench
	$(BENCH_VENV)/bin/python benchmarks/$*.py $(ARGS)

bench-managers: $(CLUSTERS_VENV)/.test-clusters
	for manager in kubernetes mesos slurm yarn; do tools/with-cluster $$manager $(CLUSTERS_VENV)/bin/python benchmarks/managers.py || exit; done

bench-yarn: $(CLUSTERS_VENV)/.test-clusters
	tools/with-cluster yarn $(CLUSTERS_VENV)/bin/python benchmarks/hadoop.py $(ARGS)

bench-kubernetes: $(VENV)/.test
	tools/with-cluster kubernetes $(BIN)/python benchmarks/kubernetes.py $(ARGS)

bench-slurm: $(BENCH_VENV)/.bench
	tools/with-cluster slurm $(BENCH_VENV)/bin/python benchmarks/slurm.py $(ARGS)

bench-groups: $(BENCH_VENV)/.bench $(TORCH_VENV)/.torch
	$(BENCH_VENV)/bin/python benchmarks/groups.py $(ARGS)

bench-batch: $(BENCH_VENV)/.bench
	tools/install-packages parallel
	$(BENCH_VENV)/bin/python benchmarks/batch.py $(ARGS)

bench-scale: $(VENV)/.test
	$(BIN)/python benchmarks/scale.py $(ARGS)

bench-dashboard: $(VENV)/.test
	$(BIN)/python benchmarks/dashboard.py $(ARGS)

clean:
	rm -rf .venv .venv-* dist

$(VENVS:%=%/bin/python):
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("Skerry needs Python 3.14 or later: try make PYTHON=python3.14")'
	$(PYTHON) -m venv $(dir $(@D))

$(BENCH_VENV)/bin/python: PYTHON = python$(PINNED)

$(VENV)/.test: pyproject.toml | $(VENV)/bin/python
$(LINT_VENV)/.lint: pyproject.toml | $(LINT_VENV)/bin/python
$(BENCH_VENV)/.bench: pyproject.toml | $(BENCH_VENV)/bin/python
$(CLUSTERS_VENV)/.test-clusters: pyproject.toml | $(CLUSTERS_VENV)/bin/python
$(VENV)/.test $(LINT_VENV)/.lint $(BENCH_VENV)/.bench $(CLUSTERS_VENV)/.test-clusters:
	$(@D)/bin/python -m pip install -q -e '.[all,$(subst .,,$(@F))]'
	@touch $@

# From conda-forge, which has a build without CUDA.
$(TORCH_VENV)/.torch: pyproject.toml
	test -x $(@D)/bin/python || micromamba create -qy -p $(CURDIR)/$(@D) -c conda-forge python=$(PINNED) pytorch-cpu numpy pip
	$(@D)/bin/python -m pip install -q -e . pytest pytest-timeout
	@touch $@
