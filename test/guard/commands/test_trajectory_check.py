"""A trajectory's whole path is checked against the limits."""

import numpy as np
import pytest
from support.gate import (
    HOLD,
    PERIOD,
    A,
    B,
    make_context,
    make_envelope,
    make_position_channel,
    make_profile,
)

from ood_monitor.guard.commands.selection import SelectedCommand, Source
from ood_monitor.guard.commands.trajectory import Trajectory
from ood_monitor.guard.commands.trajectory_check import TrajectoryCheck
from ood_monitor.guard.commands.values import BlockedError


def find_violation(limits, start, times, *derivatives):
    """Return why a path of channel A is blocked, or "". It leaves `start` at time 0, at rest.

    `derivatives` are the positions at `times`, and optionally the velocities.
    """
    context = make_context(make_profile({A: limits, B: {}}, contingency="hold"))
    points = np.stack([derivatives, np.zeros_like(derivatives)], axis=2).astype(float)
    trajectory = Trajectory(np.array(times) - PERIOD, points)
    try:
        TrajectoryCheck(context).predict_path(Source.CONTROLLER, [start, 0], trajectory, 0.0)
    except BlockedError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("start", "times", "positions", "violated_limit"),
    [
        (0, [1, 2], [1, 0], ""),
        (0, [1], [1.01], "max_rate"),
        (-3, [9, 18], [0, -2], ""),
        (3, [9, 18], [0, 2], ""),
        (-3, [9], [-2.5], "range"),
        (3, [9], [2.5], "range"),
    ],
)
def test_path_may_reach_each_limit_and_return_from_beyond_one(
    start, times, positions, violated_limit
):
    assert find_violation({"min": -2, "max": 2, "max_rate": 1}, start, times, positions) == (
        violated_limit and f"{A} exceeds its {violated_limit} on the way to point 0"
    )


@pytest.mark.parametrize(("start", "position", "speed"), [(-3, 2, 9), (3, 2, -9), (0, 2, -9)])
def test_overshoot_is_a_range_violation_beyond_a_limit_and_for_discrete_values(
    start, position, speed
):
    limits = {"min": -2, "max": 2, "values": [0, 2]}
    assert find_violation(limits, start, [2], [position], [0]) == ""
    assert "range" in find_violation(limits, start, [2], [position], [speed])


@pytest.mark.filterwarnings("error")
def test_path_that_overflows_is_blocked_without_a_numpy_warning():
    assert "range" in find_violation({"max": 2}, 0, [9], [1], [1e308])


@pytest.mark.parametrize(
    ("times", "positions", "point_index"),
    [
        ([1], [0.39], None),
        ([1], [0.41], 0),
        ([1], [-0.41], 0),
        ([1, 2], [0.3, 0.99], None),
        ([1, 2], [0.3, 1.01], 1),
        ([1, 2, 3, 4], [0.39, 1.17, 1.17, 1.56], None),
        ([1, 2, 3, 4], [0.39, 1.17, 1.17, 1.58], 3),
    ],
)
def test_path_may_gain_the_speed_of_one_servo_lag_at_once_and_lose_any(
    times, positions, point_index
):
    expected = f"{A} exceeds its max_acceleration on the way to point {point_index}"
    assert find_violation({"max_acceleration": 2}, 0, times, positions) == (
        "" if point_index is None else expected
    )


@pytest.mark.parametrize(("acceleration", "is_blocked"), [(2.05, False), (2.15, True)])
def test_sustained_acceleration_above_the_limit_is_blocked(acceleration, is_blocked):
    violation = find_violation(
        {"max_acceleration": 2}, 0, [4], [8 * acceleration], [4 * acceleration]
    )
    assert bool(violation) == is_blocked


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(
    ("distance", "end_speed", "is_blocked"),
    [(0.73, 0, False), (0.74, 0, True), (0.5, 1, False), (0.5, 1.01, True)],
)
def test_spline_may_exceed_max_rate_by_a_tenth_but_its_points_may_not(
    sign, distance, end_speed, is_blocked
):
    # From rest to rest, a cubic's peak speed is 1.5 times its mean.
    violation = find_violation({"max_rate": 1}, 0, [1], [sign * distance], [sign * end_speed])
    assert ("max_rate" in violation) == is_blocked


def make_arm_context():
    """Return the context of an arm whose joints are measured at (1, 1)."""
    context = make_context(
        make_profile(contingency=HOLD),
        make_envelope(make_position_channel(0), make_position_channel(1)),
    )
    context.readings.update([0, 1], [1, 1], 0)
    context.arm.add_readings([0, 1], [1, 1])
    return context


@pytest.mark.parametrize(("commanded", "expected"), [(1.24, 1.24), (1.26, 1), (0.74, 1), (-1, 1)])
def test_path_starts_at_the_measurement_if_the_command_is_further_than_a_servo_lags(
    commanded, expected
):
    goal = Trajectory(np.array([9.0]), np.zeros((1, 1, 2)))
    check = TrajectoryCheck(make_arm_context())
    assert (
        check.predict_path(Source.CONTROLLER, [commanded, 1], goal, 0).points[0, 0, 0] == expected
    )


@pytest.mark.parametrize(("order_count", "expected"), [(1, 0), (2, 0.5), (3, 0.5)])
def test_unmeasured_joint_starts_at_the_speed_of_a_running_spline(order_count, expected):
    context = make_context(make_profile(contingency="hold"))
    points = np.array([[[0, 0], [1, 0]], [[0.5, 0]] * 2, [[0, 0]] * 2])[:order_count]
    running = Trajectory(np.array([0.0, 2]), points)
    context.history.record_command(
        SelectedCommand(Source.CONTROLLER, "", [1, 0], trajectory=running)
    )
    goal = Trajectory(np.array([9.0]), np.zeros((2, 1, 2)))
    path = TrajectoryCheck(context).predict_path(Source.CONTROLLER, [0, 0], goal, 0)
    assert path.points[1, 0, 0] == pytest.approx(expected)
