"""Runs a scenario under launch_pytest where that is installed, and through `run` elsewhere.

@define_scenario
def test_it(start_guard, probe):
    start_guard(model_path, shadow=True)
    probe.wait_for_mode("active")
"""

import itertools
import sys
from importlib.util import find_spec

import pytest
from support.probe import Probe

from ood_monitor.ros.supervisor import start_child, stop_child

# Not `launch`, since the checkout's directory of that name imports as a package.
HAS_LAUNCH = bool(find_spec("launch_ros") and find_spec("launch_pytest"))
needs_launch = pytest.mark.skipif(not HAS_LAUNCH, reason="launch_ros is not installed")

_robot_numbers = itertools.count()

if HAS_LAUNCH:
    import launch_pytest
    from ament_index_python import get_package_share_path
    from launch.actions import GroupAction, IncludeLaunchDescription

    from launch import LaunchDescription

    @launch_pytest.fixture(shutdown_when_idle=False)
    def empty_launch_description():
        return LaunchDescription()

    def define_scenario(test):
        """Mark `test` to run under launch_pytest, if that is installed."""
        return pytest.mark.launch(fixture=empty_launch_description)(test)

    @pytest.fixture
    def start_nodes(launch_service):
        """A function that starts the gate and the monitor with the given launch arguments."""

        def include_launch_file(**arguments):
            """Add monitor.launch.py to the running launch, with the truthy `arguments`."""
            file = get_package_share_path("ood_monitor") / "launch" / "monitor.launch.py"
            launch_arguments = [(name, str(value)) for name, value in arguments.items() if value]
            include = IncludeLaunchDescription(str(file), launch_arguments=launch_arguments)
            launch_service.include_launch_description(LaunchDescription([GroupAction([include])]))

        return include_launch_file

else:

    def define_scenario(test):
        """Return `test` unchanged, since launch_pytest is not installed."""
        return test

    @pytest.fixture
    def start_nodes(start_process):
        """A function that starts the gate and the monitor with the given launch arguments."""
        return lambda **arguments: start_process(build_run_command(**arguments))


def build_run_command(model, **options):
    """Return the argument list of `ood-monitor run`, with a flag for each truthy option."""
    command = [sys.executable, "-m", "ood_monitor", "run", str(model)]
    for name, value in options.items():
        if value:
            command.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    return command


@pytest.fixture
def start_process():
    """A function that starts a child process, which is stopped when the test ends."""
    children = []

    def start_tracked_child(command, **options):
        """Start and return a process for `command`, and register it for teardown."""
        children.append(start_child(command, **options))
        return children[-1]

    yield start_tracked_child
    for child in children:
        child.terminate()
    for child in children:
        stop_child(child)


@pytest.fixture
def make_probe():
    """A function that creates a probe, by default in a new namespace."""
    probes = []

    def create_probe(namespace=None):
        """Return a new probe in `namespace` or a fresh one, and register it for teardown."""
        probes.append(Probe(namespace or f"/robot{next(_robot_numbers)}"))
        return probes[-1]

    yield create_probe
    for probe in probes:
        probe.close()


@pytest.fixture
def probe(make_probe):
    """A probe in a new namespace, closed when the test ends."""
    return make_probe()


@pytest.fixture
def start_guard(probe, start_nodes):
    """A function that starts the gate and the monitor, by default in the probe's namespace."""

    def start_in_namespace(model, *, namespace=probe.namespace, **arguments):
        """Start the gate and the monitor in `namespace`, with `model` and launch `arguments`."""
        start_nodes(model=model, namespace=namespace, **arguments)

    return start_in_namespace
