import os
import signal
from importlib.util import find_spec

import pytest

from ood_monitor.ros.isolation import make_isolated_environment

os.environ.update(make_isolated_environment())
# A shell's background job ignores SIGINT, and so would each child that a test must interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

if find_spec("rclpy"):
    pytest_plugins = ["support.scenarios"]


@pytest.fixture(autouse=True)
def ros_home(tmp_path_factory, monkeypatch):
    """A ROS_HOME for each test, which isolates its latches, black boxes and logs."""
    directory = tmp_path_factory.mktemp("ros_home")
    monkeypatch.setenv("ROS_HOME", str(directory))
    return directory


@pytest.fixture(autouse=True, scope="session")
def cache_home(tmp_path_factory):
    """A cache of example models that all tests share, separate from the user's."""
    directory = tmp_path_factory.getbasetemp()
    directory = directory.parent if "PYTEST_XDIST_WORKER" in os.environ else directory
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(directory / "cache"))
        yield
