"""The spline that a controller follows through a trajectory's points."""

import math

import numpy as np
import pytest
from pytest import approx

from ood_monitor.guard.commands.trajectory import Trajectory
from ood_monitor.guard.commands.values import MotionState

NAN = math.nan


@pytest.mark.parametrize("order_count", [1, 2, 3])
def test_interpolation_matches_the_polynomial_through_both_endpoints(order_count):
    polynomial = np.polynomial.Polynomial([0.3, -1, 0.5, 2, -0.7, 0.1][: 2 * order_count])
    times = np.array([0.0, 2.0])
    points = np.array([polynomial.deriv(order)(times) for order in range(order_count)])[:, :, None]
    for time in 0, 0.5, 1.25, 2, 9:
        assert Trajectory(times, points).get_state(time).position == approx(
            [polynomial(min(time, 2))]
        )
    delayed = Trajectory(times + 1, points)
    assert delayed.get_state(1.5).velocity == approx([polynomial.deriv()(0.5)])
    derivatives = [polynomial.deriv(order)(0.5) for order in range(order_count)]
    assert delayed.start_from(MotionState([0], [0]), 1.5, 1).points[:, 1, 0] == approx(derivatives)


def test_a_controller_skips_the_points_that_have_passed():
    trajectory = Trajectory(
        np.array([1.0, 3, 4]), np.array([[[10, NAN], [30, NAN], [20, NAN]], [[10, NAN]] * 3])
    )
    path = trajectory.start_from(MotionState([7, 8], [0.5, -0.5]), 2, 0.25)
    assert path.times.tolist() == [-0.25, 0, 1, 2]
    assert path.points[0].tolist() == [[7, 8], [20, 8], [30, 8], [20, 8]]
    assert path.points[1].tolist() == [[0.5, -0.5], [10, 0], [10, 0], [10, 0]]
    assert trajectory.start_from(MotionState([7, 8], [0, 0]), -1, 0.25).times.tolist() == [
        -0.25,
        2,
        4,
        5,
    ]
    assert path.get_state(2) == ([20, 8], [0, 0])


def test_a_point_that_is_due_now_is_not_duplicated():
    path = Trajectory(np.array([0.0, 1]), np.array([[[1.0], [2]]]))
    assert path.start_from(MotionState([0], [0]), 0, 0.25).times.tolist() == [-0.25, 0, 1]
    assert path.start_from(MotionState([0], [0]), 1, 0.25).times.tolist() == [-0.25, 0]


@pytest.mark.parametrize(("point_count", "velocity"), [(1, 0), (2, 2)])
def test_state_before_the_first_point_is_that_of_the_first_point(point_count, velocity):
    trajectory = Trajectory(
        np.array([0.0, 1])[:point_count], np.array([[[1.0], [3]]])[:, :point_count]
    )
    assert trajectory.get_state(-0.01) == ([1], [velocity])
