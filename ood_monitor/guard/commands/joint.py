"""Tracks the position and velocity of one joint, from a reading that may be faulty."""

from __future__ import annotations

import math

from ood_monitor.guard.clock import Clock
from ood_monitor.guard.commands.values import clamp_between
from ood_monitor.guard.readings import Readings
from ood_monitor.model.envelope import CommandChannelModel

# A step of this many times the largest recorded one, with no such step before it, is not motion.
JUMP_STEP_RATIO = 2.0
# The time constant of the measured velocity's average, in seconds.
VELOCITY_SMOOTHING_SECONDS = 0.03
# After a jump in the reading, it counts again once this many seconds have passed.
JUMP_SETTLING_SECONDS = 0.5
# Bounds the time by which a servo may trail its command and still count as following it.
MAX_SERVO_LAG_SECONDS = 0.2
# Readings further apart than this many periods have a gap between them.
GAP_PERIODS = 2.0
# The memory of the mismatch between the position and the integrated velocity channel, in seconds.
# It is long against an alarm's delay, and short enough that a velocity's bias doesn't add up.
MISMATCH_MEMORY_SECONDS = 5.0
# The velocity channel confirms a displacement if it explains all but this fraction of it.
MAX_MISMATCH_FRACTION = 0.25
# A joint is at rest while it stays within this fraction of its position tolerance.
REST_TOLERANCE_FRACTION = 0.125
# A change of command within this fraction of a whole turn is only a wrap of the angle.
WRAP_FRACTION = 0.125


class JointTracker:
    """The joint's position is its reading less any jumps, until reading and command agree again.

    `reached` is the furthest point of the commanded path that the joint has reached. No reading
    can take it off that path. `velocity` is per second, and `motion_time` is the clock time at
    which the joint last moved. `angle_period` is a full turn, or 0 if the reading doesn't wrap.
    """

    def __init__(
        self,
        model: CommandChannelModel,
        angle_period: float,
        max_step: float,
        readings: Readings,
        clock: Clock,
    ) -> None:
        assert model.feedback_index is not None
        self.model, self.state_index, self.angle_period = model, model.feedback_index, angle_period
        self.name = readings.names[self.state_index]
        self.velocity, self.reached = 0.0, math.nan
        self.reading_time = self.motion_time = -math.inf
        # The recorded time by which the joint trails its command, in seconds.
        self.lag_seconds = model.max_lead / model.max_rate if model.max_rate < math.inf else 0.0
        self._readings, self._clock = readings, clock
        self._velocity_index = self.find_sibling_channel("velocity")
        self._jump_size = JUMP_STEP_RATIO * max_step
        self._period = readings.periods[self.state_index]
        self._reading = self._position = self._rest_position = math.nan
        self._step = self._mismatch = self._gap_seconds = 0.0
        self._change_time = self._jump_time = self._gap_time = -math.inf

    @property
    def has_reading(self) -> bool:
        """Whether any finite reading has arrived."""
        return not math.isnan(self._reading)

    @property
    def may_be_frozen(self) -> bool:
        """Whether a sensor that had noise in the recordings has just repeated its reading."""
        return self.model.is_noisy and self._step == 0

    @property
    def max_age(self) -> float:
        """The reading's age in seconds, plus the length of a recent gap, for its backlog."""
        return self._readings.get_age(self.state_index) + self._recent_gap_seconds

    @property
    def _recent_gap_seconds(self) -> float:
        """The length of a gap in the readings that ended within MAX_SERVO_LAG_SECONDS, else 0."""
        is_recent = self._clock.time - self._gap_time < MAX_SERVO_LAG_SECONDS
        return self._gap_seconds if is_recent else 0.0

    def find_sibling_channel(self, quantity: str) -> int | None:
        """Return the index of this joint's channel for `quantity`, such as "effort", or None."""
        prefix, separator, suffix = self.name.rpartition("position")
        name = prefix + quantity + suffix
        names = self._readings.names
        return names.index(name) if separator and name in names else None

    def add_reading(self, value: float) -> bool:
        """Update the position and the velocity with a finite reading. Return whether it jumped."""
        time = self._clock.time
        step, elapsed = self.wrap_difference(value - self._reading), time - self.reading_time
        self._reading, self.reading_time = value, time
        if step != 0:
            self._change_time = time
        if GAP_PERIODS * self._period < elapsed < math.inf:
            self._gap_seconds, self._gap_time = elapsed, time
        period_count = max(elapsed / self._period, 1)
        if is_jump := min(abs(step), abs(step - self._step)) > self._jump_size * period_count:
            self.mark_jump()
        elif math.isfinite(step):
            self._add_motion(step, elapsed, period_count * self._period)
        if not abs(self.wrap_difference(value - self._position)) > self._jump_size:
            self._position = value
        rest_distance = abs(self.wrap_difference(value - self._rest_position))
        if not rest_distance <= REST_TOLERANCE_FRACTION * self.model.tolerance:
            self._rest_position, self.motion_time = value, time
        self._step = step
        return is_jump

    def copy_from(self, other: JointTracker, time_offset: float) -> None:
        """Copy the motion state of `other` into this tracker, adding `time_offset` to its times."""
        self._reading, self._position, self._step = other._reading, other._position, other._step
        self.velocity, self.reached = other.velocity, other.reached
        self.reading_time = other.reading_time + time_offset
        self._change_time = other._change_time + time_offset
        self._jump_time = other._jump_time + time_offset

    def mark_jump(self) -> None:
        """Record a jump now, so that the readings are untrusted for JUMP_SETTLING_SECONDS."""
        self._jump_time = self._clock.time

    def follow_command(self, commanded: float) -> None:
        """Advance `reached` toward `commanded`, as far as the measured position has come.

        A reading within tolerance of `commanded` also becomes the position, which undoes any jump.
        """
        if abs(self.wrap_difference(self._reading - commanded)) <= self.model.tolerance:
            self._position = self._reading
        position = self.get_position(commanded)
        if position is None or math.isnan(self.reached):
            self.reached = commanded
        else:
            previous = commanded + self.unwrap_command_change(self.reached - commanded)
            position = previous + self.wrap_difference(position - previous)
            self.reached = clamp_between(position, previous, commanded)

    def get_position(self, near: float, must_be_recent: bool = True) -> float | None:
        """Return the position, for an angle on the turn nearest to `near`; None if it is unknown.

        It is unknown if the reading is frozen or old: by a few periods if it `must_be_recent`, and
        else by its topic's timeout.
        """
        readings, index = self._readings, self.state_index
        recent_age = readings.max_recent_ages[index]
        is_frozen = self.model.is_noisy and self.reading_time - self._change_time > recent_age
        age = max(self._clock.time - self.reading_time, readings.get_age(index))
        if is_frozen or age > (recent_age if must_be_recent else readings.timeouts[index]):
            return None
        return near + self.wrap_difference(self._position - near)

    def get_initial_position(self, requested: float | None = None) -> float | None:
        """Return the position before any command was sent; None if it can't be trusted.

        A nearby `requested` position confirms the reading and selects an angle's turn, and with a
        request the tracked position is reset to the reading. Without one, a reading that has jumped
        is never trusted.
        """
        model, has_range = self.model, math.isfinite(self.model.low)
        near = (model.low + model.high) / 2 if has_range else self._reading
        is_multi_turn = has_range and 0 < self.angle_period < model.high - model.low
        is_settling = self._clock.time < self._jump_time + JUMP_SETTLING_SECONDS
        if requested is None:
            is_turn_unknown = is_multi_turn and not model.wraps_around
            if is_settling or self._position != self._reading or is_turn_unknown:
                return None
            return self.get_position(near)
        distance = self.wrap_difference(self._reading - requested)
        is_confirmed = abs(distance) <= min(model.max_lead, self.angle_period / 4 or math.inf)
        if is_settling and not is_confirmed:
            return None
        self._position = self._reading
        if is_confirmed:
            return requested + distance
        return self.get_position(requested if is_multi_turn else near, must_be_recent=False)

    def is_displaced(self) -> bool:
        """Return whether the joint is off its commanded path, so that something else moved it."""
        position = self.get_position(self.reached)
        return position is not None and abs(position - self.reached) > self.model.tolerance

    def is_confirmed_by_velocity(self, displacement: float) -> bool:
        """Return whether a velocity channel shows the reading's `displacement` to be motion."""
        return (
            self._velocity_index is not None
            and self.name not in self._readings.faulty_sensors
            and abs(self._mismatch) < MAX_MISMATCH_FRACTION * abs(displacement)
        )

    def is_trusted(self, displacement: float) -> bool:
        """Return whether a reading that is `displacement` away from the command can be acted on.

        False just after a jump or a long gap, and for a faulty channel unless the velocity channel
        confirms the displacement.
        """
        has_jumped = self._clock.time < self._jump_time + JUMP_SETTLING_SECONDS
        if has_jumped or self._recent_gap_seconds > MAX_SERVO_LAG_SECONDS:
            return False
        is_named = self.name in self._readings.faulty_channels
        return not is_named or self.is_confirmed_by_velocity(displacement)

    def wrap_difference(self, difference: float) -> float:
        """Return a `difference` of two positions with whole turns removed."""
        if self.angle_period and math.isfinite(difference):
            return math.remainder(difference, self.angle_period)
        return difference

    def unwrap_command_change(self, change: float) -> float:
        """Return `change`, less whole turns if the driver wraps or it is near a whole turn."""
        wrapped = self.wrap_difference(change)
        is_wrap = self.model.wraps_around or abs(wrapped) <= WRAP_FRACTION * self.angle_period
        return wrapped if is_wrap else change

    def _add_motion(self, step: float, elapsed: float, interval: float) -> None:
        """Add `step` to the position, the smoothed velocity and the velocity channel's mismatch.

        `elapsed` is the seconds since the last reading, and `interval` the step's assumed duration.
        """
        self._position += step
        weight = interval / (interval + VELOCITY_SMOOTHING_SECONDS)
        self.velocity += (step / interval - self.velocity) * weight
        if self._velocity_index is not None:
            explained = self._readings.latest[self._velocity_index] * elapsed
            self._mismatch *= math.exp(-elapsed / MISMATCH_MEMORY_SECONDS)
            self._mismatch += step - explained if math.isfinite(explained) else step
