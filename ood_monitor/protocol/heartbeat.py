"""The heartbeat that the gate sends to the monitor."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

HEARTBEAT_PERIOD_SECONDS = 0.1
# After this many missed heartbeats, the monitor subscribes to the robot's topics.
MISSED_HEARTBEAT_COUNT = 2.5
# The monitor waits at least twice that long, so that it has as long again to observe the robot.
MIN_GATE_TIMEOUT_SECONDS = 2 * MISSED_HEARTBEAT_COUNT * HEARTBEAT_PERIOD_SECONDS


class GateHeartbeat(NamedTuple):
    """Shows that the gate is running. The field names are the JSON keys of its topic.

    It carries all that the monitor needs to send the last resort, since only the gate may have
    been given the profile and the remappings.
    """

    # False in shadow, and at a clean shutdown.
    guarding: bool
    # The seconds without a heartbeat after which the gate counts as lost.
    timeout: float = MIN_GATE_TIMEOUT_SECONDS
    # The command topic and its message type.
    topic: str = ""
    type: str = ""
    # Each of the profile's topics, and its name after remapping.
    names: Mapping[str, str] = {}
    # The profile's `guard` section.
    guard: Mapping[str, Any] = {}
    # The codec's `message_defaults`.
    habits: Mapping[str, Any] = {}

    def encode(self) -> str:
        """Return the heartbeat as JSON."""
        return json.dumps(self._asdict())

    @classmethod
    def decode(cls, text: str) -> GateHeartbeat:
        """Return the heartbeat that `encode` wrote as `text`."""
        return cls(**json.loads(text))
