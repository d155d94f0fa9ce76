"""Detects values and jumps far beyond anything recorded, independently of the detectors."""

import math
import re
from collections.abc import Sequence

import numpy as np

from ood_monitor.guard.events import TRANSIENT_EVENT_SECONDS, Event, EventRecord
from ood_monitor.guard.readings import Readings
from ood_monitor.model.envelope import Envelope
from ood_monitor.profile import Profile
from ood_monitor.profile.channels import find_point_channels
from ood_monitor.signals.samples import FloatArray

# How far a value may be outside the recorded range, as a multiple of the range's width or of its
# largest magnitude, whichever is greater.
RANGE_MARGIN_RATIO = 4.0
# A step is a jump if it exceeds both this multiple of the largest recorded step, and this fraction
# of the recorded range.
JUMP_STEP_RATIO = 10.0
JUMP_RANGE_FRACTION = 0.25
# A channel is stationary while its steps are under this fraction of the largest recorded step.
STATIONARY_STEP_FRACTION = 0.05
# A quaternion's component can take any value from -1 to 1, whatever was recorded.
MIN_QUATERNION_MARGIN = 2.0
# The axes of a vector, and the joints of a topic, measure the same quantity.
_AXIS_PATTERN = re.compile(r"(?<=[/_.])[xyzw]$")
_JOINT_PATTERN = re.compile(r"(?<=.)/[^/]+(?=/(position|velocity|effort)$)")


class PlausibilityCheck:
    """Compares each state message with bounds on values and steps derived from the recordings."""

    def __init__(self, profile: Profile, envelope: Envelope, readings: Readings) -> None:
        self._readings, self._envelope = readings, envelope
        self._period = 1 / profile.rate
        self._channels = channels = list(profile.state.values())
        names = list(profile.state)
        # A joint that was idle in the recordings may move as much as the others did.
        width = _compute_quantity_maxima(names, envelope.high - envelope.low)
        step = _compute_quantity_maxima(names, envelope.max_step)
        magnitude = np.maximum(np.abs(envelope.low), np.abs(envelope.high))
        width = np.where(step > 0, width, np.maximum(magnitude, 1.0))
        margin = RANGE_MARGIN_RATIO * np.maximum(width, magnitude)
        max_step = np.maximum(JUMP_STEP_RATIO * step, JUMP_RANGE_FRACTION * width)
        for index, channel in enumerate(channels):
            if channel.kind == "cumulative" or channel.period:
                margin[index] = np.inf
                max_step[index] = JUMP_STEP_RATIO * step[index] or max_step[index]
            elif channel.kind == "quaternion":
                margin[index] = max(margin[index], MIN_QUATERNION_MARGIN)
        self._low, self._high = (envelope.low - margin).tolist(), (envelope.high + margin).tolist()
        # Any value within the profile's own limits is plausible.
        for index, channel in enumerate(channels):
            limits = [limit for limit in (channel.min, channel.max) if limit is not None]
            self._low[index] = min([self._low[index], *limits])
            self._high[index] = max([self._high[index], *limits])
        self._max_step = max_step.tolist()
        self._max_stationary_step = (STATIONARY_STEP_FRACTION * step).tolist()
        self._zone_channels = set(profile.veto.channels)
        self._last_motion_times = [-math.inf] * len(channels)
        self._cumulative_indices = {
            index for index, channel in enumerate(channels) if channel.kind == "cumulative"
        }
        self._position_indices = {
            index
            for index in self._cumulative_indices
            if len(find_point_channels(names[index], names)) > 1
        }
        self._heading_indices = {
            index
            for index, channel in enumerate(channels)
            if channel.period or channel.kind == "quaternion"
        }

    def check_message(self, indices: Sequence[int], values: Sequence[float]) -> EventRecord | None:
        """Return a STATE_IMPLAUSIBLE record if a value is out of range or has jumped, else None.

        Also records when each cumulative channel last moved. Call this before the readings are
        updated with the message.
        """
        low, high, max_step, latest = self._low, self._high, self._max_step, self._readings.latest
        faults, is_origin_reset = {}, False
        for index, value in zip(indices, values, strict=True):
            step = abs(value - latest[index])
            if not (low[index] <= value <= high[index] and step <= max_step[index]):
                if fault := self._find_fault(index, value):
                    faults[index] = self._readings.names[index], value, *fault
                elif index in self._position_indices and step > max_step[index]:
                    is_origin_reset |= self._can_reset_origin(index)
            if index in self._cumulative_indices and step > self._max_stationary_step[index]:
                self._last_motion_times[index] = self._readings.measurement_times[index]
        if is_origin_reset:  # odometry's heading is reset together with its position
            for index in self._heading_indices:
                faults.pop(index, None)
        if not faults:
            return None
        names, measured, expected, descriptions = zip(*faults.values(), strict=True)
        return EventRecord(
            event=Event.STATE_IMPLAUSIBLE,
            description=descriptions[0],
            duration=TRANSIENT_EVENT_SECONDS,
            channels=names,
            measured=measured,
            expected=expected,
        )

    def _find_fault(self, index: int, value: float) -> tuple[float, str] | None:
        """Return the expected value and a description if `value` is implausible, else None.

        Non-finite values and steps across a timeout are left to the freshness check.
        """
        readings, channel = self._readings, self._channels[index]
        if not math.isfinite(value):
            return None
        if not self._low[index] <= value <= self._high[index]:
            low, high = float(self._envelope.low[index]), float(self._envelope.high[index])
            description = f"{value:.4g} is far beyond the recorded {low:.4g} to {high:.4g}"
            return min(max(value, low), high), description
        previous, elapsed = readings.latest[index], readings.get_age(index)
        if elapsed > readings.timeouts[index]:
            return None
        step = abs(value) - abs(previous) if channel.kind == "quaternion" else value - previous
        if channel.period:
            step = math.remainder(step, channel.period)
        period_count = max(elapsed / max(readings.periods[index], self._period), 1)
        if abs(step) <= self._max_step[index] * period_count or self._can_reset_origin(index):
            return None
        return previous, f"jumped from {previous:.4g} to {value:.4g}"

    def _can_reset_origin(self, index: int) -> bool:
        """Return whether channel `index` is stationary odometry that no limit or zone refers to."""
        channel, readings = self._channels[index], self._readings
        stationary_seconds = readings.measurement_times[index] - self._last_motion_times[index]
        return (
            index in self._cumulative_indices
            and (channel.min, channel.max) == (None, None)
            and readings.names[index] not in self._zone_channels
            and stationary_seconds > readings.max_recent_ages[index]
        )


def _compute_quantity_maxima(names: list[str], values: FloatArray) -> FloatArray:
    """Return for each channel the largest of `values` among the channels of the same quantity."""
    quantities = np.array([_JOINT_PATTERN.sub("", _AXIS_PATTERN.sub("", name)) for name in names])
    return np.array([values[quantities == quantity].max() for quantity in quantities])
