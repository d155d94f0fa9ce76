# The first interpreter that rclpy is built for. With a sourced ROS, that is the system's python3.
IS_SUPPORTED := import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 14))
PYTHON ?= $(or $(shell for name in python3 python3.14 python3.13 python3.12 python3.11 python3.10; do \
	$$name -c '$(IS_SUPPORTED)' 2>/dev/null && echo $$name && break; done), \
	$(error rclpy needs Python 3.10 to 3.14: install python3.14, or set PYTHON to its path))
PYTHON_3_10 ?= PYENV_VERSION=3.10 python3.10
BIN := .venv/bin
# A sourced ROS brings its own rclpy, which the Jazzy wheels must not shadow.
ROS_EXTRA := $(if $(ROS_DISTRO),,,ros,ros-test)

.PHONY: demo test kilted long lint unlucky mutants

demo: .venv/sim.installed
	$(BIN)/ood-monitor demo base

# The tests run in two processes, whose threads would only contend for the cores.
test: export OMP_NUM_THREADS := 1
test: export OPENBLAS_NUM_THREADS := 1
test: export ROS_PYTHON_CHECK_FIELDS := 1
test: lint
	$(BIN)/pytest test/guard --cov=ood_monitor/guard --cov-branch --cov-fail-under=100 \
		--cov-report=term-missing:skip-covered
	@# Coverage can't see into compiled kernels, so these run as plain Python.
	NUMBA_DISABLE_JIT=1 $(BIN)/pytest test/veto --cov=ood_monitor/veto --cov-branch \
		--cov-fail-under=100 --cov-report=term-missing:skip-covered
	$(BIN)/pytest -n 2 --dist worksteal --doctest-modules ood_monitor test --ignore test/guard \
		-m 'not long'

# The tests that use ROS, on the next distribution's wheels.
KILTED := 'ros-kilted-rclpy[fastrtps]==9.1.2' ros-kilted-common-interfaces ros-kilted-test-msgs
kilted: export OMP_NUM_THREADS := 1
kilted: export ROS_PYTHON_CHECK_FIELDS := 1
kilted:
	test -x .venv/kilted/bin/pip || $(PYTHON) -m venv .venv/kilted
	.venv/kilted/bin/pip install --quiet --editable '.[test]' $(KILTED)
	.venv/kilted/bin/pytest -n 2 test/guard test/ros

# The slow tests, and all tests that need no ROS on Python 3.10, which is Humble's.
long: export OMP_NUM_THREADS := 1
long: .venv/test.installed
	$(BIN)/pytest test -m long
	test -x .venv/py310/bin/pip || $(PYTHON_3_10) -m venv .venv/py310
	.venv/py310/bin/pip install --quiet --editable '.[test]'
	.venv/py310/bin/pytest -n 2 --dist worksteal test -m 'not long'

unlucky: .venv/test.installed
	UNLUCKY_EPISODES=1000 $(BIN)/pytest -n 2 test/guard/test_fault_injection.py \
		test/guard/test_event_sequences.py

# A mutant that hangs counts as killed. `mutmut results` lists survivors, `mutmut show NAME` one.
WORKERS ?= $(shell nproc)
mutants: export OMP_NUM_THREADS := 1
mutants: export OPENBLAS_NUM_THREADS := 1
mutants: export PYTEST_DISABLE_PLUGIN_AUTOLOAD := 1
mutants: .venv/mutants.installed
	rm -rf .mutants
	$(BIN)/mutmut run --max-children $(WORKERS)
	$(BIN)/mutmut export-cicd-stats
	@$(BIN)/python -c 'import json, sys; counts = json.load(sys.stdin); \
		killed, total = counts["killed"] + counts["timeout"], counts["total"]; \
		print(f"{killed} of {total} mutants killed: {killed / total:.1%}, and 95% must be"); \
		sys.exit(killed < 0.95 * total)' < .mutants/mutmut-cicd-stats.json

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.PRECIOUS: .venv/%.installed
.venv/%.installed: setup.py
	test -x $(BIN)/pip || $(PYTHON) -m venv $(if $(ROS_DISTRO),--system-site-packages) .venv
	$(BIN)/pip install --quiet --editable '.[$*$(ROS_EXTRA)]'
	touch $@
