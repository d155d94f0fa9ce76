"""Estimates the velocity of a stream of position commands, whose arrival times are irregular."""

import math
from collections.abc import Mapping

from ood_monitor.guard.commands.motion_limiter import POSITION_EPSILON, MotionLimiter
from ood_monitor.guard.commands.values import Values

# The time constant of the average: this many periods, and at least this many seconds.
AVERAGING_PERIODS, MIN_AVERAGING_SECONDS = 1.5, 0.015
# A stream with no command for this many periods, and at least this many seconds, is at rest.
TIMEOUT_PERIODS, MIN_TIMEOUT_SECONDS = 2.5, 0.05
# The stream's real period is averaged over this many commands, so that jitter evens out.
INTERVAL_AVERAGING_COUNT = 20
# A step counts up to this multiple of the acceleration limit. More than that is a jump in the
# set-point, which says nothing about the speed.
MAX_ACCELERATION_RATIO = 4.0


class VelocityEstimator:
    """Divides a moving average of the steps by one of the intervals, for the limiter's joints.

    Unlike a finite difference, that is unbiased when commands arrive late or in bursts.
    `exceeds_acceleration` is whether the latest step broke a declared `max_acceleration`.
    """

    def __init__(
        self, limiter: MotionLimiter, period: float, angle_periods: Mapping[int, float]
    ) -> None:
        """`period` is the nominal seconds between commands; `angle_periods` has each full turn."""
        self.exceeds_acceleration = False
        self._limiter, self._period, self._angle_periods = limiter, period, angle_periods
        self._timeout = compute_stream_timeout(period)
        self._time_constant = max(AVERAGING_PERIODS * period, MIN_AVERAGING_SECONDS)
        self._zeros = [0.0] * len(limiter.max_accelerations)
        self._position: Values | None = None
        self._velocity = self._steps = self._zeros
        self._peak_speeds = self._zeros[:]
        self._time = -math.inf
        self._weight = self._interval = self._mean_interval = period

    def get_velocity(self, time: float) -> Values:
        """Return each channel's velocity at `time`: zero once the stream has timed out."""
        return self._zeros if time - self._time > self._timeout else self._velocity

    def add_command(self, position: Values, time: float) -> None:
        """Update the velocity and `exceeds_acceleration` with the command `position` at `time`.

        Does nothing if the limiter has no joints. The estimate restarts from rest after a timeout.
        """
        if not self._limiter.joint_indices:
            return
        elapsed = time - self._time
        if elapsed > self._timeout:
            self._velocity, self._steps = self._zeros, self._zeros
            self._peak_speeds = self._zeros[:]
            elapsed = self._weight = self._interval = self._period
        steps = [new - old for new, old in zip(position, self._position or position, strict=True)]
        for index, angle_period in self._angle_periods.items():
            steps[index] = math.remainder(steps[index], angle_period)
        if declared_indices := self._limiter.declared_indices:
            self.exceeds_acceleration = any(
                self._gains_too_much_speed(index, steps[index], elapsed)
                for index in declared_indices
            )
            self._mean_interval += (elapsed - self._mean_interval) / INTERVAL_AVERAGING_COUNT
        self._average_steps(steps, elapsed)
        self._position, self._steps, self._time, self._interval = position, steps, time, elapsed

    def _average_steps(self, steps: Values, elapsed: float) -> None:
        """Update the velocity's moving average and the peak speeds with `steps` over `elapsed` s.

        A step too large for the acceleration limit is clamped or, from rest, ignored.
        """
        weight = self._weight * math.exp(-elapsed / self._time_constant)
        self._weight = total_weight = weight + elapsed
        interval, velocity = max(elapsed, self._period), self._zeros[:]
        accelerations, peak_speeds = self._limiter.max_accelerations, self._peak_speeds
        for index in self._limiter.joint_indices:
            step, acceleration, was_moving = steps[index], accelerations[index], self._steps[index]
            max_speed = peak_speeds[index] + MAX_ACCELERATION_RATIO * acceleration * self._period
            # A stream that repeats each command makes up for it in the next step.
            max_step = max_speed * (interval if was_moving else 2 * interval)
            if abs(step) > max_step:
                step = math.copysign(max_step, step) if was_moving else 0.0
            velocity[index] = value = (weight * self._velocity[index] + step) / total_weight
            peak_speeds[index] = max(abs(value), peak_speeds[index] - acceleration * elapsed)
        self._velocity = velocity

    def _gains_too_much_speed(self, index: int, step: float, elapsed: float) -> bool:
        """Return whether `step`, after the last, breaks joint `index`'s acceleration limit."""
        previous_step = abs(self._steps[index]) if self._steps[index] * step > 0 else 0.0
        previous_interval = min(max(self._interval, self._period / 2), self._period)
        max_step = previous_step * max(elapsed / previous_interval, 1)
        max_step += self._limiter.max_accelerations[index] * max(elapsed, self._mean_interval) ** 2
        return abs(step) > max_step + POSITION_EPSILON


def compute_stream_timeout(period: float) -> float:
    """Return the seconds without a command after which a stream of this `period` is at rest."""
    return max(TIMEOUT_PERIODS * period, MIN_TIMEOUT_SECONDS)
