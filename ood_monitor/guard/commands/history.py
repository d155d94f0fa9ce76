"""The command that the robot has: its source, its value, its velocity and its timing."""

from __future__ import annotations

import math

from ood_monitor.guard.clock import Clock
from ood_monitor.guard.commands.arm import ArmTracker
from ood_monitor.guard.commands.limits import HardLimits
from ood_monitor.guard.commands.motion_limiter import MotionLimiter
from ood_monitor.guard.commands.selection import SelectedCommand, Shaping, Source
from ood_monitor.guard.commands.trajectory import Trajectory
from ood_monitor.guard.commands.values import MotionState, Values
from ood_monitor.guard.commands.velocity_estimator import VelocityEstimator, compute_stream_timeout


class CommandHistory:
    """What was last sent. Times are clock times in seconds."""

    def __init__(
        self, limits: HardLimits, limiter: MotionLimiter, arm: ArmTracker, clock: Clock
    ) -> None:
        # The sender of `applied`; None once it has lost control, so that a hand-over comes next.
        self.source: Source | None = None
        self.applied: Values | None = None
        self.trajectory: Trajectory | None = None
        # The set-point that a trajectory controller reports.
        self.reference: Values | None = None
        self.shaping = Shaping.NONE
        # Whether `applied` was never sent, but is the pose that the arm was moved to.
        self.is_adopted = False
        self.sent_time = -math.inf
        # When a command last differed from the one before it.
        self.change_time = -math.inf
        self._limits, self._arm, self._clock = limits, arm, clock
        self._timeout = compute_stream_timeout(limits.period)
        self._velocity = self._zeros = [0.0] * len(limits.names)
        self._reference_estimator = VelocityEstimator(limiter, limits.period, arm.angle_periods)
        self._sent_cycle_time, self._unused_seconds = -math.inf, 0.0

    @property
    def is_trajectory_running(self) -> bool:
        """Whether the robot is still following a trajectory."""
        trajectory = self.trajectory
        return trajectory is not None and self._clock.time < self.sent_time + trajectory.duration

    @property
    def is_streaming(self) -> bool:
        """Whether the last command is so recent that no driver can have timed out."""
        return self._clock.time - self.sent_time <= self._timeout

    @property
    def is_shaping_motion(self) -> bool:
        """Whether the last command was modified by the gate, and has a nonzero joint velocity."""
        return self.shaping is not Shaping.NONE and any(self._velocity)

    @property
    def has_stalled_since_command(self) -> bool:
        """Whether the clock recorded a stall since `sent_time`, in which a driver may time out."""
        return self.applied is not None and self.sent_time <= self._clock.stalled_at

    @property
    def cycle_time(self) -> float:
        """The clock time at which the robot driver's current control cycle began."""
        return self._arm.get_cycle_time(self._limits.period)

    @property
    def motion_time(self) -> float:
        """The driver cycle time at which the result of `get_motion` is valid."""
        is_stream = self.is_streaming and not (self.reference or self.trajectory)
        return self._sent_cycle_time if is_stream else self.cycle_time

    def get_position(self) -> Values | None:
        """Return the command in force now; None before the first."""
        if self.reference or not self.trajectory:
            return self.reference or self.applied
        return self.trajectory.get_state(self._clock.time - self.sent_time).position

    def get_motion(self) -> MotionState | None:
        """Return the command in force now, with its velocity; None before the first."""
        time = self._clock.time
        if self.reference:
            return MotionState(self.reference, self._reference_estimator.get_velocity(time))
        if self.trajectory:
            return self.trajectory.get_state(time - self.sent_time)
        if self.applied is None:
            return None
        return MotionState(self.applied, self._velocity if self.is_streaming else self._zeros)

    def get_elapsed_seconds(self, source: Source) -> float:
        """Return the seconds since the last command if `source` sent it, and else one period."""
        return self._clock.time - self.sent_time if source is self.source else self._limits.period

    def get_step_seconds(self, source: Source) -> float:
        """Return the time that the next step of `source` may cover under `max_rate`.

        Time that a late command left unused goes to the next one, which is then early.
        """
        seconds = self.get_elapsed_seconds(source) + self._unused_seconds * (source is self.source)
        return min(seconds, self._limits.max_step_seconds)

    def set_reference(self, reference: Values) -> None:
        """Store the set-point that the trajectory controller reports, and update its velocity."""
        self.reference = reference
        self._reference_estimator.add_command(reference, self._clock.time)

    def record_command(self, command: SelectedCommand) -> None:
        """Make `command` the one in force: store its source, values, velocity and send time.

        Also updates the unused `max_rate` time, and restarts the arm's path at `command.start`, if
        set.
        """
        limits, step_seconds = self._limits, self.get_step_seconds(command.source)
        self._unused_seconds = 0.0
        if step_seconds > limits.period and self.applied:
            used_seconds = limits.compute_step_seconds(self.applied, command.values)
            self._unused_seconds = max(step_seconds - max(used_seconds, limits.period), 0.0)
        if command.values != self.applied:
            self.change_time = self._clock.time
        if command.start is not None:
            self._arm.restart_path(command.start)
        self.source, self.applied, self.trajectory = (
            command.source,
            command.values,
            command.trajectory,
        )
        self._velocity, self.shaping = command.velocity or self._zeros, command.shaping
        self.sent_time, self._sent_cycle_time = self._clock.time, self.cycle_time
        self.is_adopted = False

    def release_source(self) -> None:
        """Clear `source`, so that the next command counts as a change of source (hand-over)."""
        self.source = None

    def assume_applied(self, values: Values) -> None:
        """Set `applied` to `values`, at zero velocity, although the gate did not send them."""
        self.applied, self._velocity = values, self._zeros

    def adopt_pose(self, commanded: Values) -> None:
        """Make the arm's measured pose the command in force, with `commanded` for untrusted joints.

        Drops any trajectory, sets `is_adopted`, and restarts the arm's path there.
        """
        pose = self._arm.get_pose(commanded)
        self.assume_applied(pose)
        self.trajectory, self.is_adopted = None, True
        self._arm.restart_path(pose)

    def copy_from(self, other: CommandHistory) -> None:
        """Copy the last command and the arm's state from `other`, with times on this clock."""
        offset = self._clock.time - other._clock.time
        self._arm.copy_from(other._arm, offset)
        self.applied, self.trajectory, self._velocity = (
            other.applied,
            other.trajectory,
            other._velocity,
        )
        self.is_adopted = other.is_adopted
        self.sent_time, self.change_time = other.sent_time + offset, other.change_time + offset
        self._sent_cycle_time = other._sent_cycle_time + offset
