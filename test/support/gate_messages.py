"""Helpers for testing a gate that guards real ROS message types."""

import pytest
from support.gate import GateHarness, make_profile

from ood_monitor.guard.codecs import create_message_codec

NOW = pytest.importorskip("builtin_interfaces.msg").Time(sec=77)
trajectory_msgs = pytest.importorskip("trajectory_msgs.msg")


def make_trajectory(*points, names=("a", "b")):
    """Return a JointTrajectory for the joints `names`.

    Each point is (seconds, positions), optionally followed by velocities, accelerations and effort.
    """
    message = trajectory_msgs.JointTrajectory(joint_names=list(names))
    for time, *arrays in points:
        fields = zip(("positions", "velocities", "accelerations", "effort"), arrays, strict=False)
        point = trajectory_msgs.JointTrajectoryPoint(
            **{name: list(map(float, values)) for name, values in fields}
        )
        point.time_from_start.sec, point.time_from_start.nanosec = divmod(round(time * 1e9), 10**9)
        message.points.append(point)
    return message


def start_message_harness(
    message_type, channels, readings=(0, 0), veto=None, envelope=None, **profile
):
    """Return a started harness whose gate guards `/cmd` messages of `message_type`.

    `channels` maps field paths to their limits, and `readings` is the initial state.
    """
    profile = make_profile({f"/cmd/{path}": limits for path, limits in channels.items()}, **profile)
    harness = GateHarness(
        profile, veto, envelope, codec=create_message_codec(profile, message_type, lambda: NOW)
    )
    # The gate distrusts initial readings that are all exactly zero.
    harness.gate.handle_state([0], [readings[0] or 1e-300], *harness.times)
    harness.gate.handle_state([1], [readings[1] or 1e-300], *harness.times)
    harness.state = list(readings)
    return harness.start()


def get_invalid_command_cause(harness, message):
    """Send `message`, assert that it latches the gate as invalid, and return the cause."""
    assert not any(sent is message for sent in harness.step(message))
    assert harness.cause.startswith("command invalid: ")
    return harness.cause
