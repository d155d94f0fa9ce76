"""A command that is a function of time, and the spline that a controller follows through it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval

from ood_monitor.guard.commands.values import MotionState, Values
from ood_monitor.signals.samples import FloatArray

# Where each segment is evaluated, as fractions of its duration.
SEGMENT_FRACTIONS = np.linspace(0, 1, 33)
# Hermite bases, with a row for each power of the segment fraction from 1 up. The columns weigh the
# change in value, then the velocities at both ends, then the accelerations.
LINEAR_BASIS = [[1]]
CUBIC_BASIS = [[0, 1, 0], [3, -2, -1], [-2, 1, 1]]
QUINTIC_BASIS = [
    [0, 1, 0, 0, 0],
    [0, 0, 0, 0.5, 0],
    [10, -6, -4, -1.5, 0.5],
    [-15, 8, 7, 1.5, -1],
    [6, -3, -3, -0.5, 0.5],
]
BASES = [np.array(basis, np.float64) for basis in (LINEAR_BASIS, CUBIC_BASIS, QUINTIC_BASIS)]


@dataclass(frozen=True)
class Trajectory:
    """`points` has the shape (derivative orders, points, channels), with NaN for omitted channels.

    `times` has each point's time in seconds.
    """

    times: FloatArray
    points: FloatArray

    @property
    def duration(self) -> float:
        """The time of the last point, in seconds."""
        return float(self.times[-1])

    def start_from(self, start: MotionState, age: float, lead_seconds: float) -> Trajectory:
        """Return the path that a controller follows if it gets this `age` seconds after its stamp.

        The path is timed from then, and begins at the robot's motion `lead_seconds` earlier. Points
        that have passed are skipped, so the controller jumps to where the spline is by then.
        """
        first = np.zeros_like(self.points[:, :1])
        first[:2, 0] = start[: len(first)]
        at_rest = np.zeros_like(first)
        at_rest[0] = start.position
        filled = Trajectory(self.times - age, np.where(np.isnan(self.points), at_rest, self.points))
        is_ahead = filled.times > 0
        times = [np.array([-lead_seconds]), filled.times[is_ahead]]
        points = [first, filled.points[:, is_ahead]]
        if not is_ahead[0]:
            times.insert(1, np.zeros(1))
            points.insert(1, filled._evaluate(0.0, len(first))[:, None])
        return Trajectory(np.concatenate(times), np.concatenate(points, axis=1))

    def get_state(self, time: float) -> MotionState:
        """Return the position and velocity at `time`. From the last point on, it is at rest."""
        position: Values
        position, velocity = self._evaluate(time, 2).tolist()
        return MotionState(position, velocity)

    def sample_path(self) -> tuple[FloatArray, FloatArray]:
        """Return evenly spaced positions in each segment, and the velocities between them.

        Both have the shape (segments, channels, samples); there is one velocity less.
        """
        with np.errstate(all="ignore"):
            positions = np.asarray(polyval(SEGMENT_FRACTIONS, self._coefficients), np.float64)
            intervals = np.diff(self.times)[:, None, None] / (len(SEGMENT_FRACTIONS) - 1)
            return positions, np.diff(positions) / intervals

    def _evaluate(self, time: float, order_count: int) -> FloatArray:
        """Return the position and its derivatives at `time`, of shape (order_count, channels)."""
        time = max(time, self.times[0])
        derivatives = np.zeros((order_count, self.points.shape[2]))
        if time >= self.duration:
            derivatives[0] = self.points[0, -1]
            return derivatives
        segment = int(np.searchsorted(self.times, time, side="right")) - 1
        span = self.times[segment + 1] - self.times[segment]
        fraction, coefficients = (time - self.times[segment]) / span, self._coefficients[:, segment]
        for order in range(order_count):
            derivatives[order] = polyval(fraction, polyder(coefficients, order)) / span**order
        return derivatives

    @cached_property
    def _coefficients(self) -> FloatArray:
        """The polynomials in the segment fraction, of shape (powers, segments, channels)."""
        spans = np.diff(self.times)[:, None]
        terms = [np.diff(self.points[0], axis=0)]
        for order, derivative in enumerate(self.points[1:], start=1):
            terms += [derivative[:-1] * spans**order, derivative[1:] * spans**order]
        higher_powers = np.einsum("wt,tpc->wpc", BASES[len(self.points) - 1], terms)
        return np.concatenate([self.points[:1, :-1], higher_powers])
