"""A test rig: joints whose readings are plain noise, and a controller that numbers its commands.

Nothing depends on timing, so a busy computer can't make the rig look faulty.
"""

import itertools
import math
import time

import numpy as np
from rclpy.qos import qos_profile_sensor_data
from ruamel.yaml import YAML
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

from ood_monitor.model import save_model
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import Samples

CONTINGENCY = [0.75, -0.75]


def make_rig_settings(joint_count=3, rate=50, timeout=5.0, **guard):
    """Return the rig's profile as a dict; `guard` overrides keys of its `guard` section."""
    commands = ["/effort/data/0", "/effort/data/1"]
    timing = {"rate": rate, "timeout": timeout}
    contingency = {"kind": "constant", "values": dict(zip(commands, CONTINGENCY, strict=True))}
    return {
        "rate": rate,
        "state": {f"/joint_states/joint{number}/position": {} for number in range(joint_count)},
        "command": {name: {"min": -1, "max": 1} for name in commands},
        "topics": {
            "/joint_states": {"type": "sensor_msgs/msg/JointState", **timing},
            "/effort": {"type": "std_msgs/msg/Float64MultiArray", **timing},
        },
        "detection": {"false_alarms_per_hour": 0.001},
        "guard": {"contingency": contingency, "verdict_timeout": timeout, **guard},
    }


def write_profile(directory, settings):
    """Write `settings` to rig.yaml in `directory`, and return its path."""
    path = directory / "rig.yaml"
    YAML().dump(settings, path)
    return path


def train_rig_model(path, settings, sample_count=3000):
    """Train a model on synthetic healthy rig data, save it to `path`, and return `path`."""
    from ood_monitor.training.train import train_model

    profile, random = Profile.model_validate(settings), np.random.default_rng(0)
    commands = random.uniform(-0.5, 0.5, (sample_count, len(profile.command)))
    # A healthy controller also pauses, and commands values as large as the contingency's.
    for start in range(0, sample_count - 300, 300):
        commands[start : start + 60] = commands[start]
        commands[start + 150 : start + 190] = CONTINGENCY
    state = random.uniform(-1, 1, (sample_count, len(profile.state)))
    run = Samples.from_arrays(np.arange(sample_count) / profile.rate, state, commands)
    save_model(train_model(profile, [run]), path)
    return path


class Rig:
    """Publishes state and commands on the probe's thread, and records the gate's output.

    Set `fault` to inject a failure; `fault_time` is then when it first took effect.
    """

    def __init__(self, probe, joint_count=3, rate=50, command_topic="effort_request"):
        self._probe = probe
        self._joint_names = [f"joint{number}" for number in range(joint_count)]
        self._random = np.random.default_rng(1)
        self._sequence_numbers = itertools.count(1)
        self._state_publisher = probe.node.create_publisher(
            JointState, "joint_states", qos_profile_sensor_data
        )
        self._command_publisher = probe.node.create_publisher(Float64MultiArray, command_topic, 100)
        self.requested = {}
        self.received = probe.record_topic(Float64MultiArray, "effort")
        self.fault_time = None
        self.messages_per_tick = 1
        self.clear_fault()
        probe.spinner.schedule_periodic(1 / rate, self._publish_tick)

    def clear_fault(self):
        """Resume publishing healthy state and commands."""
        self.fault = self.fault_time = None

    def get_forwarded_commands(self, since=0.0):
        """Return the controller's commands that reached the robot at or after `since`."""
        return [
            entry
            for entry in self.received[:]
            if entry.time >= since and entry.message.layout.data_offset
        ]

    def get_contingency_commands(self, since=0.0):
        """Return the contingency commands that reached the robot at or after `since`."""
        received = self.received[:]
        return [
            entry
            for entry in received
            if entry.time >= since and list(entry.message.data) == CONTINGENCY
        ]

    def wait_until_forwarding(self):
        """Block until five more of the controller's commands have reached the robot."""
        since = time.monotonic()
        self._probe.wait_until(
            lambda: len(self.get_forwarded_commands(since)) >= 5, "commands to pass"
        )

    def _publish_tick(self):
        """Publish one period's state and command messages, altered by the current fault."""
        fault = self.fault
        if fault and not self.fault_time:
            self.fault_time = time.monotonic()
        for _ in range(self.messages_per_tick):
            if fault not in ("sensor silent", "all silent"):
                self._publish_state(fault)
            if fault not in ("controller silent", "all silent"):
                self._publish_command(fault)

    def _publish_state(self, fault):
        """Publish a JointState of random positions, altered by `fault` if it affects the state."""
        names = [
            name for name in self._joint_names if (name, fault) != ("joint2", "one joint silent")
        ]
        positions = self._random.uniform(-1, 1, len(names))
        positions[1] += {"NaN state": math.nan, "offset": 8}.get(fault, 0)
        # Reversed, to check that the gate matches joints by name.
        self._state_publisher.publish(
            JointState(name=names[::-1], position=positions[::-1].tolist())
        )

    def _publish_command(self, fault):
        """Publish a random command, altered by `fault`, and store it in `requested`.

        Its key is a sequence number, which the message carries in `layout.data_offset`.
        """
        values = self._random.uniform(-0.5, 0.5, 3 if fault == "wrong-length command" else 2)
        values[0] += {"NaN command": math.nan, "excessive command": 5}.get(fault, 0)
        message = Float64MultiArray(data=values.tolist())
        message.layout.data_offset = number = next(self._sequence_numbers)
        self.requested[number] = message
        self._command_publisher.publish(message)
