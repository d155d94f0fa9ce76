"""Measures command latency through the gate and through a minimal relay, alternately in one run."""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from ood_monitor.errors import InputError
from ood_monitor.model import load_model, save_model
from ood_monitor.ros.isolation import make_isolated_environment
from ood_monitor.ros.supervisor import start_child, stop_child
from ood_monitor.signals.sources import get_topic_settings
from ood_monitor.utils import extras
from ood_monitor_sim.examples import get_example_model
from ood_monitor_sim.robots import ROBOTS

# Replaces the profile's topic and verdict timeouts, so that CPU load doesn't latch the gate.
TIMEOUT_SECONDS = 10.0


def measure_latency(
    robot_name: str = "reacher", cpu_load: bool = False, command_count: int = 2000
) -> dict[str, float]:
    """Return the gate's and the relay's latency in microseconds, and their ratio, at p50 and p99.

    With `cpu_load`, another process keeps one core busy.
    """
    extras.require_extra("ros", "rclpy")
    profile = ROBOTS[robot_name].profile
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_path = Path(temporary_directory) / "long_timeouts.model"
        _save_with_long_timeouts(get_example_model(robot_name), model_path)
        environment = {**make_isolated_environment(), "ROS_HOME": temporary_directory}

        def start_module(*arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
            """Start `python -m *arguments` on an isolated ROS domain; return the child."""
            return start_child([sys.executable, "-m", *arguments], env=environment, **options)

        command_type = str(get_topic_settings(profile, next(iter(profile.command))).type)
        children = [
            start_module("ood_monitor", "run", str(model_path), stderr=subprocess.DEVNULL),
            start_module(f"{__package__}.relay", command_type),
        ]
        if cpu_load:
            children.append(start_module("timeit", "-n1", "while True: pass"))
        client = start_module(
            f"{__package__}.latency_client", robot_name, str(command_count), stdout=subprocess.PIPE
        )
        children.append(client)
        try:
            output = client.communicate()[0]
        finally:
            for child in children:
                stop_child(child)
    if client.returncode:
        raise InputError(f"latency not measured: the client exited with code {client.returncode}")
    return dict(json.loads(output.splitlines()[-1]))


def _save_with_long_timeouts(source: Path, target: Path) -> None:
    """Copy the model at `source` to `target`, with `TIMEOUT_SECONDS` as its timeouts."""
    model = load_model(source)
    topics = {
        name: topic.model_copy(update={"timeout": TIMEOUT_SECONDS})
        for name, topic in model.profile.topics.items()
    }
    guard = model.profile.guard.model_copy(update={"verdict_timeout": TIMEOUT_SECONDS})
    profile = model.profile.model_copy(update={"topics": topics, "guard": guard})
    save_model(replace(model, profile=profile), target)
