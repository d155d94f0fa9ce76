"""The position-controlled joints of a robot whose positions the state reports."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ood_monitor.guard.clock import Clock
from ood_monitor.guard.commands.joint import JointTracker
from ood_monitor.guard.commands.values import Values
from ood_monitor.guard.readings import Readings
from ood_monitor.model.envelope import CommandChannelModel, Envelope
from ood_monitor.profile import Profile

# A cycle begins this fraction of a period early, so that a tick on time is not a cycle behind.
CYCLE_ROUNDING = 0.01


class ArmTracker:
    """`joints` has a tracker for each measured position command, by command channel index.

    `angle_periods` has a full turn for those that wrap.
    """

    def __init__(
        self,
        profile: Profile,
        envelope: Envelope,
        channel_models: Sequence[CommandChannelModel],
        readings: Readings,
        clock: Clock,
    ) -> None:
        periods = [channel.period for channel in profile.state.values()]
        state_indices = {
            index: model.feedback_index
            for index, model in enumerate(channel_models)
            if model.kind == "position" and model.feedback_index is not None
        }
        max_step = float(envelope.max_step[list(state_indices.values())].max(initial=0)) or math.inf
        self.joints = {
            index: JointTracker(channel_models[index], periods[state], max_step, readings, clock)
            for index, state in state_indices.items()
        }
        self.angle_periods = {
            index: joint.angle_period for index, joint in self.joints.items() if joint.angle_period
        }
        self._reading_time = math.nan
        self._period = min(
            (readings.periods[state] for state in state_indices.values()), default=math.inf
        )
        self._clock = clock
        self._is_zero_pose_unrecorded = any(
            not envelope.low[state] <= 0 <= envelope.high[state] for state in state_indices.values()
        )

    def add_readings(self, indices: Sequence[int], values: Sequence[float]) -> None:
        """Update the joint trackers from the `values` of the state channels `indices`.

        If one joint jumps, all in the message are marked as jumped. An all-zero message is ignored
        if the recordings exclude that pose.
        """
        message = dict(zip(indices, values, strict=True))
        readings = [
            (joint, message[joint.state_index])
            for joint in self.joints.values()
            if joint.state_index in message
        ]
        if readings:
            self._reading_time = self._clock.time
        # Drivers publish zeros while they have no connection to the robot.
        if len(readings) > 1 and not any(value for _, value in readings):
            if self._is_zero_pose_unrecorded:
                return
            for joint, _ in readings:
                if not joint.has_reading:
                    joint.mark_jump()
        jumps = [joint.add_reading(value) for joint, value in readings if math.isfinite(value)]
        # In a corrupt message, some values are plausible only by chance.
        if any(jumps):
            for joint, _ in readings:
                joint.mark_jump()

    def copy_from(self, other: ArmTracker, time_offset: float) -> None:
        """Copy the joint states from `other` to this, adding `time_offset` to their times."""
        self._reading_time = other._reading_time + time_offset
        for index in self.joints.keys() & other.joints.keys():
            self.joints[index].copy_from(other.joints[index], time_offset)

    def get_cycle_time(self, max_period: float) -> float:
        """Return the time at which the driver's current cycle began; now, if there is no reading.

        That is the time of the latest reading, advanced by whole periods of at most `max_period`.
        """
        period, elapsed = min(self._period, max_period), self._clock.time - self._reading_time
        if math.isnan(elapsed):
            return self._clock.time
        return self._reading_time + period * math.floor(elapsed / period + CYCLE_ROUNDING)

    def follow_command(self, commanded: Values) -> None:
        """Advance each joint's reached position toward the command in force."""
        for index, joint in self.joints.items():
            joint.follow_command(commanded[index])

    def restart_path(self, position: Values) -> None:
        """Set each joint's `reached` to its value in `position`, the start of a new motion."""
        for index, joint in self.joints.items():
            joint.reached = position[index]

    def is_displaced(self) -> bool:
        """Return whether any joint is further than its tolerance from its commanded path."""
        return any(joint.is_displaced() for joint in self.joints.values())

    def get_pose(self, commanded: Values) -> Values:
        """Return `commanded` with each joint at its measured position, where that is trusted."""
        pose = commanded[:]
        for index, joint in self.joints.items():
            position = joint.get_position(commanded[index])
            if position is not None and joint.is_trusted(position - commanded[index]):
                pose[index] = position
        return pose
