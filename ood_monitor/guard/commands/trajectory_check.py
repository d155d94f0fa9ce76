"""Checks a requested trajectory along its whole path. It is passed or blocked, never changed."""

import numpy as np

from ood_monitor.guard.commands.context import CommandContext
from ood_monitor.guard.commands.joint import MAX_SERVO_LAG_SECONDS
from ood_monitor.guard.commands.limits import HardLimits
from ood_monitor.guard.commands.motion_limiter import POSITION_EPSILON
from ood_monitor.guard.commands.selection import Source
from ood_monitor.guard.commands.trajectory import Trajectory
from ood_monitor.guard.commands.values import BlockedError, MotionState, Values
from ood_monitor.signals.samples import BoolArray, FloatArray

# Between points at full speed, a spline exceeds that speed by up to this fraction where an
# acceleration ends. It is 8% if the acceleration lasts one segment, and less if it lasts longer.
MAX_SPLINE_OVERSHOOT = 0.1


class TrajectoryCheck:
    """Predicts the path that the robot's controller will follow, and checks its limits."""

    def __init__(self, context: CommandContext) -> None:
        profile, self._context = context.profile, context
        self._limits = HardLimits(profile, context.channel_models)
        # No veto sees an action's goals, so their paths must also keep the joints' state limits.
        state_channels = list(profile.state.values())
        for index, joint in context.arm.joints.items():
            if profile.guard.action and not joint.angle_period:
                self._limits.tighten_range(index, state_channels[joint.state_index])

    def predict_path(
        self, source: Source, start: Values, trajectory: Trajectory, age: float
    ) -> Trajectory:
        """Return the path from `start` through a `trajectory` that is `age` seconds old.

        Raises BlockedError if the path breaks a limit, or would make the robot jump.
        """
        state = self._get_start_state(start)
        path = trajectory.start_from(state, age, 1 / self._context.profile.rate)
        positions, velocities = path.sample_path()
        checks = (
            ("range", self._is_within_range(path, positions)),
            ("max_rate", self._is_within_max_rate(path, velocities)),
            ("max_acceleration", self._is_within_acceleration(path, velocities, state.velocity)),
        )
        for limit, is_within in checks:
            for point, channel in np.argwhere(~is_within):
                raise BlockedError(
                    f"{self._limits.names[channel]} exceeds its {limit} on the way to point {point}"
                )
        # An old stamp leaves less time for the same distance, whichever source came before.
        is_late = age >= min(path.times[1], MAX_SERVO_LAG_SECONDS)
        if source is not self._context.history.source or is_late:
            self._check_first_segment(path)
        return path

    def _get_start_state(self, start: Values) -> MotionState:
        """Return the state that the controller starts from: the measured one where it differs."""
        history, time = self._context.history, self._context.clock.time
        position, velocity = start[:], [0.0] * len(start)
        if history.trajectory and len(history.trajectory.points) > 1:
            velocity = history.trajectory.get_state(time - history.sent_time).velocity
        for index, joint in self._context.arm.joints.items():
            if (measured := joint.get_position(start[index])) is not None:
                velocity[index] = joint.velocity
                max_lag = joint.model.tolerance + joint.model.max_rate * MAX_SERVO_LAG_SECONDS
                if abs(measured - start[index]) > max_lag:
                    position[index] = measured
        return MotionState(position, velocity)

    def _is_within_range(self, path: Trajectory, positions: FloatArray) -> BoolArray:
        """Return, by segment and channel, whether the path keeps to `min`, `max` and `values`."""
        limits, goals = self._limits, path.points[0, 1:]
        low, high = np.tile(limits.low, (len(goals), 1)), np.tile(limits.high, (len(goals), 1))
        # A robot that starts beyond a limit may come back.
        low[0] = np.minimum(low[0], positions[0, :, 0])
        high[0] = np.maximum(high[0], positions[0, :, 0])
        is_within: BoolArray = positions.min(axis=2) >= low - POSITION_EPSILON
        is_within &= positions.max(axis=2) <= high + POSITION_EPSILON
        is_within &= (goals >= limits.low) & (goals <= limits.high)
        for index, choices in limits.discrete_values.items():
            is_within[:, index] &= np.isin(goals[:, index], choices)
        return is_within

    def _is_within_max_rate(self, path: Trajectory, velocities: FloatArray) -> BoolArray:
        """Return, by segment and channel, whether the path keeps to `max_rate`."""
        max_rates = np.add(self._limits.max_rates, POSITION_EPSILON)
        planned_speeds = np.abs(velocities.mean(axis=2))
        if len(path.points) > 1:
            planned_speeds = np.maximum(planned_speeds, np.abs(path.points[1, 1:]))
        peak_speeds = np.abs(velocities).max(axis=2)
        is_peak_allowed = peak_speeds <= (1 + MAX_SPLINE_OVERSHOOT) * max_rates
        return np.asarray((planned_speeds <= max_rates) & is_peak_allowed)

    def _is_within_acceleration(
        self, path: Trajectory, velocities: FloatArray, start_velocity: Values
    ) -> BoolArray:
        """Return, by segment and channel, whether the path keeps to a declared `max_acceleration`.

        Only speeding up counts. The path may be ahead of the limit by a servo's lag, since it
        starts from a measurement, and since a linear spline changes speed at once.
        """
        limiter = self._context.limiter
        segment_count, _, sample_count = velocities.shape
        is_within = np.ones(velocities.shape[:2], bool)
        times = np.linspace(path.times[:-1], path.times[1:], sample_count, axis=1).ravel()
        for index in limiter.declared_indices:
            acceleration = limiter.max_accelerations[index]
            excess = np.abs(velocities[:, index]).ravel() - acceleration * (times - times[0])
            lowest = np.minimum(np.minimum.accumulate(excess), abs(start_velocity[index]))
            is_allowed = excess <= lowest + acceleration * MAX_SERVO_LAG_SECONDS
            is_within[:, index] = is_allowed.reshape(segment_count, -1).all(axis=1)
        return is_within

    def _check_first_segment(self, path: Trajectory) -> None:
        """Raise BlockedError if the first segment of `path` needs more than the recorded speed."""
        seconds = path.times[1] - path.times[0]
        distances = abs(path.points[0, 1] - path.points[0, 0])
        for index, model in enumerate(self._context.channel_models):
            max_distance = model.tolerance + model.max_rate * (seconds + MAX_SERVO_LAG_SECONDS)
            if model.kind != "other" and distances[index] > max_distance:
                raise BlockedError(
                    f"{self._limits.names[index]} would leap by {distances[index]:.3g} in "
                    f"{seconds:.2g} s; start from where the robot is, or allow more time"
                )
