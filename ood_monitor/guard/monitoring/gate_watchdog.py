"""The monitor's watchdog on the gate, needed since a velocity controller keeps its last command."""

from __future__ import annotations

import math
from enum import Enum, auto

from ood_monitor.guard.clock import get_verdict_timeout
from ood_monitor.profile import Profile
from ood_monitor.protocol.heartbeat import (
    HEARTBEAT_PERIOD_SECONDS,
    MIN_GATE_TIMEOUT_SECONDS,
    MISSED_HEARTBEAT_COUNT,
    GateHeartbeat,
)


def get_gate_timeout(profile: Profile) -> float:
    """Return the seconds without a heartbeat after which the monitor considers the gate lost."""
    return max(get_verdict_timeout(profile), MIN_GATE_TIMEOUT_SECONDS)


class WatchdogState(Enum):
    """What the monitor concludes about the gate."""

    HEALTHY = auto()  # heartbeats arrive, or the gate is not guarding
    LISTENING = auto()  # heartbeats are missing: determine whether the gate or the link has failed
    PARTITIONED = auto()  # the robot's state is missing too, or the gate's commands still arrive
    LOST = auto()  # the gate has failed: send the last resort


class GateWatchdog:
    """Distinguishes a failed gate from a failed link to it.

    `heartbeat` is the latest one received, and `state` the latest conclusion. Call `update` often,
    each time after handling the messages that have arrived.
    """

    def __init__(self) -> None:
        self._last_update_time = math.inf
        self.handle_heartbeat(GateHeartbeat(guarding=False))

    def handle_heartbeat(self, heartbeat: GateHeartbeat) -> None:
        """Store the gate's `heartbeat`, set `state` to HEALTHY, and restart the timeout."""
        self.heartbeat, self.state = heartbeat, WatchdogState.HEALTHY
        self._silence_seconds = 0.0
        self._is_robot_reachable = False
        self._seconds_since_command = math.inf

    def handle_robot_state(self) -> None:
        """Mark the robot as reachable if heartbeats have been missing for half their timeout."""
        # A message soon after the last heartbeat may have been sent before the link failed.
        self._is_robot_reachable = self._silence_seconds >= self.heartbeat.timeout / 2

    def handle_command(self) -> None:
        """Record that another node has published on the guarded topic.

        That counts as a live gate for one timeout: a dead gate's last command may arrive late.
        """
        self._seconds_since_command = 0.0

    def update(self, steady_time: float) -> WatchdogState:
        """Advance the timeout to `steady_time`, in seconds, and return the new `state`."""
        # A stall of the monitor itself is no evidence about the gate, so a step is bounded.
        elapsed = min(max(steady_time - self._last_update_time, 0.0), HEARTBEAT_PERIOD_SECONDS)
        self._silence_seconds += elapsed
        self._seconds_since_command += elapsed
        self._last_update_time = steady_time
        if (
            not self.heartbeat.guarding
            or self._silence_seconds < MISSED_HEARTBEAT_COUNT * HEARTBEAT_PERIOD_SECONDS
        ):
            self.state = WatchdogState.HEALTHY
        elif self._silence_seconds < self.heartbeat.timeout:
            self.state = WatchdogState.LISTENING
        elif self._is_robot_reachable and self._seconds_since_command >= self.heartbeat.timeout:
            self.state = WatchdogState.LOST
        else:
            self.state = WatchdogState.PARTITIONED
        return self.state
