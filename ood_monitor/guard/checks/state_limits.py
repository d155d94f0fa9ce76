"""Checks the profile's state limits: each `min` and `max`, the keep-out zones and the fence."""

import math
from collections.abc import Sequence

import numpy as np

from ood_monitor.guard.events import TRANSIENT_EVENT_SECONDS, Event, EventRecord
from ood_monitor.guard.readings import Readings
from ood_monitor.model.envelope import Envelope
from ood_monitor.profile import Profile
from ood_monitor.profile.channels import StateChannel
from ood_monitor.profile.regions import Region, list_regions
from ood_monitor.utils.polygons import compute_signed_distance

# The finite-difference step for the gradient of the distance to a polygon, in the state's units.
GRADIENT_STEP = 1e-6


class ForbiddenRegion:
    """A region of the state space that a limit excludes, over the state channels at `indices`.

    `allowed_depth` is how far inside it the robot may be: 0, except while it leaves after a reset.
    `noise` is the combined recorded noise of its channels.
    """

    def __init__(self, region: Region, profile: Profile, envelope: Envelope) -> None:
        self.definition, self.allowed_depth = region, 0.0
        self.indices = indices = [list(profile.state).index(name) for name in region.channels]
        self.noise = math.hypot(*envelope.noise[indices])
        channels = [profile.state[name] for name in region.channels]
        # For each channel: the period to wrap it by, or 0, and the center of the wrapped range.
        self._wrappings = [(0.0, 0.0)] * len(indices)
        if region.is_bound:
            recorded_range = float(envelope.low[indices[0]]), float(envelope.high[indices[0]])
            self._wrappings = [_choose_wrapping(channels[0], *recorded_range)]
        elif region.ranges:
            pairs = zip(channels, region.ranges, strict=True)
            self._wrappings = [(channel.period, sum(bounds) / 2) for channel, bounds in pairs]
        self._corners = np.array(region.corners, float)
        # Compiles the distance function, so that no message waits for it.
        self.compute_depth([0.0] * len(profile.state))

    def extract_coordinates(self, state: Sequence[float]) -> list[float]:
        """Return the region's channels of `state`, each angle wrapped around its range's center."""
        return [
            center + math.remainder(state[index] - center, period) if period else state[index]
            for index, (period, center) in zip(self.indices, self._wrappings, strict=True)
        ]

    def compute_depth(self, state: Sequence[float]) -> float:
        """Return how far `state` is inside the region: negative outside, and NaN if unknown."""
        region, point = self.definition, self.extract_coordinates(state)
        if any(map(math.isnan, point)):
            return math.nan
        if region.corners:
            corner_count = len(region.corners)
            distance = compute_signed_distance(self._corners, corner_count, *map(float, point))
            return region.radius + (distance if region.fence else -distance)
        offsets = [
            max(low - value, value - high)
            for value, (low, high) in zip(point, region.ranges, strict=True)
        ]
        outside_offsets = [offset for offset in offsets if offset > 0]
        return region.radius - (math.hypot(*outside_offsets) if outside_offsets else max(offsets))

    def find_nearest_boundary(self, point: Sequence[float]) -> tuple[float, ...]:
        """Return the nearest bound of each coordinate or, for a polygon, its nearest edge point."""
        if self.definition.ranges:
            return tuple(
                low if abs(low - value) <= abs(high - value) else high
                for (low, high), value in zip(self.definition.ranges, point, strict=True)
            )
        x, y = point
        distance, shifted_x_distance, shifted_y_distance = (
            compute_signed_distance(self._corners, len(self._corners), x + x_step, y + y_step)
            for x_step, y_step in ((0.0, 0.0), (GRADIENT_STEP, 0.0), (0.0, GRADIENT_STEP))
        )
        return (
            x - distance * (shifted_x_distance - distance) / GRADIENT_STEP,
            y - distance * (shifted_y_distance - distance) / GRADIENT_STEP,
        )


class StateLimitCheck:
    """Checks the latest readings against every forbidden region.

    `outward_signs` maps the index of each channel that is past a limit of its own to the sign of
    a change that would take it further.
    """

    def __init__(self, profile: Profile, envelope: Envelope, readings: Readings) -> None:
        self.outward_signs: dict[int, int] = {}
        self._readings = readings
        self._regions = [
            ForbiddenRegion(region, profile, envelope) for region in list_regions(profile)
        ]

    def check_readings(self) -> EventRecord | None:
        """Return a LIMIT_CROSSED record for the first region violated, or None.

        Updates `outward_signs`, and reduces each `allowed_depth` as the robot leaves its region.
        """
        state, record = self._readings.latest, None
        self.outward_signs.clear()
        for region in self._regions:
            depth = region.compute_depth(state)
            if depth > region.allowed_depth:
                record = record or self._make_crossing_record(region, depth)
            elif region.allowed_depth:
                region.allowed_depth = min(region.allowed_depth, max(depth + region.noise, 0.0))
            if depth > 0 and len(region.indices) == 1:
                (value,) = region.extract_coordinates(state)
                ((low, high),) = region.definition.ranges
                self.outward_signs[region.indices[0]] = 1 if value - low < high - value else -1
        return record

    def reset_baseline(self) -> None:
        """Allow the robot's current depth in each region, so that it may leave but go no deeper."""
        for region in self._regions:
            depth = region.compute_depth(self._readings.latest)
            region.allowed_depth = max(0.0, depth + region.noise)

    def _make_crossing_record(self, region: ForbiddenRegion, depth: float) -> EventRecord:
        """Return the LIMIT_CROSSED record for the latest readings, `depth` inside `region`."""
        point = tuple(region.extract_coordinates(self._readings.latest))
        point_text = ", ".join(f"{value:.4g}" for value in point)
        return EventRecord(
            event=Event.LIMIT_CROSSED,
            description=f"{point_text} is {depth:.2g} {region.definition.violation_text}",
            duration=TRANSIENT_EVENT_SECONDS,
            channels=region.definition.channels,
            measured=point,
            expected=region.find_nearest_boundary(point),
        )


def _choose_wrapping(channel: StateChannel, low: float, high: float) -> tuple[float, float]:
    """Return the period and the center with which to wrap a channel that has a `min` or `max`.

    The center is the midpoint of two limits, or else of the recorded range from `low` to `high`.
    A wrapped angle could never reach a limit over half a turn away, so there the period is 0.
    """
    limits = [limit for limit in (channel.min, channel.max) if limit is not None]
    center = (sum(limits) if len(limits) == 2 else low + high) / 2
    center = center if math.isfinite(center) else 0.0
    is_reachable = all(abs(limit - center) < channel.period / 2 for limit in limits)
    return channel.period if is_reachable else 0.0, center
