import tempfile
from pathlib import Path

import pytest

from ood_monitor.guard import latch


@pytest.fixture(autouse=True)
def ros_home(monkeypatch):
    """A temporary ROS_HOME. HOME and the fallback move too, to confine a mutated latch store."""
    with tempfile.TemporaryDirectory() as directory:
        monkeypatch.setenv("ROS_HOME", f"{directory}/ros")
        monkeypatch.setenv("HOME", f"{directory}/home")
        monkeypatch.setattr(latch, "FALLBACK_ROOT", Path(directory))
        Path(directory, "ros").mkdir()
        yield Path(directory, "ros")


@pytest.fixture(autouse=True, scope="session")
def cache_home():
    """Overrides the parent fixture, since no test here needs an example model."""
