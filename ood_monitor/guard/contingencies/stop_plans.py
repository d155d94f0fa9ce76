"""Plans the motions with which `hold` stops an arm: braking, and retracting from a contact."""

from collections.abc import Sequence

import numpy as np

from ood_monitor.guard.commands.context import CommandContext
from ood_monitor.guard.commands.trajectory import Trajectory
from ood_monitor.guard.commands.values import MotionState, Values, clamp_between, clamp_values

# The number of spline segments of a retraction. More would follow the sensor's noise.
RETRACT_SEGMENT_COUNT = 8
# A motion shorter than this, in seconds, is no motion.
MIN_DURATION_SECONDS = 1e-6


def plan_braking(context: CommandContext, start: MotionState) -> Trajectory:
    """Return the motion that stops `start` at constant deceleration, and never reverses.

    All joints stop together, which keeps the direction of travel. A joint stops sooner if it would
    otherwise pass its range or a limit of the veto.
    """
    limiter, (position, velocity) = context.limiter, start
    min_durations = [
        abs(speed) / limiter.get_deceleration(index, speed) for index, speed in enumerate(velocity)
    ]
    duration = max(min_durations)
    stop = [value + speed * duration / 2 for value, speed in zip(position, velocity, strict=True)]
    low, high = context.narrow_to_stop_bounds(*context.limits.get_range(position), position)
    allowed, veto = clamp_values(stop, low, high), context.command_filter.veto
    if duration and veto and veto.holds_positions:
        # The veto has already accepted the shortest stop within the acceleration limits.
        nearest = clamp_values(limiter.compute_stop_position(start), low, high)
        substitute = context.find_safe_substitute(allowed, low, high, nearest) or nearest
        allowed = list(map(clamp_between, substitute, nearest, allowed))
    durations = np.array(
        [
            2 * (end - value) / speed if speed else 0.0
            for end, value, speed in zip(allowed, position, velocity, strict=True)
        ]
    )
    # With a point wherever a joint stops, cubic splines give the parabolas exactly.
    times = np.unique(np.append(0.0, durations.round(6)))
    durations = np.maximum(durations, MIN_DURATION_SECONDS)
    remaining = np.where(times[:, None] < durations.round(6), 1 - times[:, None] / durations, 0.0)
    ends = np.where(np.equal(velocity, 0), position, allowed)
    positions = ends - (ends - position) * remaining**2
    return Trajectory(times, np.array([positions, np.multiply(velocity, remaining)]))


def plan_retraction(context: CommandContext, waypoints: Sequence[Values]) -> Trajectory:
    """Return the motion through `waypoints`, from rest to rest, as fast as the limits allow."""
    limiter, path = context.limiter, np.array(waypoints)
    distances = np.append(0.0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum())
    if not distances[-1]:
        return Trajectory(np.zeros(1), np.array([path[:1], 0 * path[:1]]))
    fractions = np.linspace(0, 1, RETRACT_SEGMENT_COUNT + 1)
    progress = distances[-1] * fractions**2 * (3 - 2 * fractions)
    positions = np.column_stack([np.interp(progress, distances, values) for values in path.T])
    velocities = np.gradient(positions, fractions, axis=0)
    velocities[[0, -1]] = 0
    # Planned over one second, and then stretched until the fastest joint is at its limit.
    sampled = Trajectory(fractions, np.array([positions, velocities])).sample_path()[1]
    interval = fractions[1] / sampled.shape[2]
    speed_ratios = np.abs(sampled).max(axis=(0, 2)) / limiter.blend_speeds
    accelerations = np.abs(np.diff(sampled)).max(axis=(0, 2)) / interval
    acceleration_ratios = accelerations / limiter.max_accelerations
    duration = max(speed_ratios.max(), np.sqrt(acceleration_ratios.max()), MIN_DURATION_SECONDS)
    return Trajectory(fractions * duration, np.array([positions, velocities / duration]))
