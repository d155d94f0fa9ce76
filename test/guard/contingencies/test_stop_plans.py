"""The motions with which `hold` stops an arm: braking, and retracting from a contact."""

import math
from unittest import mock

import numpy as np
import pytest
from pytest import approx
from support.gate import (
    ACCELERATION,
    HOLD,
    A,
    B,
    CeilingVeto,
    P,
    Q,
    make_context,
    make_envelope,
    make_position_channel,
    make_profile,
    match_commands,
)

from ood_monitor.guard.commands.values import MotionState
from ood_monitor.guard.contingencies.stop_plans import plan_braking, plan_retraction
from ood_monitor.veto import VetoResult

SIGNS = pytest.mark.parametrize("sign", [-1, 1])


def make_arm_context(command=None, veto=None, state=None):
    """Return the context of two joints, limited to 1 rad/s and 2 rad/s^2."""
    envelope = make_envelope(
        make_position_channel(0, low=1, high=1), make_position_channel(1, low=1, high=1)
    )
    return make_context(make_profile(command, state, contingency=HOLD), envelope, veto)


def plan_stop(velocity, position=(1, 1), **options):
    """Return the plan that brakes the arm from `velocity`."""
    return plan_braking(make_arm_context(**options), MotionState(list(position), list(velocity)))


@SIGNS
def test_joints_brake_together_at_the_limit_of_the_fastest(sign):
    velocity = np.array([0.5 * sign, -sign])
    plan = plan_stop(velocity)
    assert plan.times.tolist() == [0, 0.5]
    for time in 0, 0.1, 0.4, 0.5:
        state = plan.get_state(time)
        assert state.position == approx(1 + velocity * (time - time**2))
        assert state.velocity == approx(velocity * (1 - 2 * time))


@pytest.mark.parametrize(("declared", "duration"), [(None, 0.5), (1, 3)])
def test_unrecorded_speed_stops_in_half_a_second_unless_a_limit_is_declared(declared, duration):
    plan = plan_stop([3, 0], command={A: {"max_acceleration": declared}, B: {}})
    assert plan.duration == duration and plan.get_state(9).position == [1 + 1.5 * duration, 1]


def test_arm_at_rest_stays_without_a_veto_check():
    veto = mock.Mock(holds_positions=True)
    plan = plan_stop([0, 0], veto=veto)
    assert plan.duration == 0 and plan.get_state(0) == ([1, 1], [0, 0])
    veto.filter.assert_not_called()


@SIGNS
@pytest.mark.parametrize("limited", ["command", "state"])
def test_joint_stops_sooner_than_the_others_before_a_limit(sign, limited):
    # A state limit is kept with a margin of half the tolerance.
    names, distance = ((A, B), 0.0625) if limited == "command" else ((P, Q), 0.0875)
    limits = {names[0]: {}, names[1]: {"min": 1 - distance, "max": 1 + distance}}
    plan = plan_stop([1, 0.5 * sign], **{limited: limits})
    assert plan.times.tolist() == [0, 0.25, 0.5]
    assert plan.get_state(0.125).velocity == approx([0.75, 0.25 * sign])
    assert plan.get_state(0.375).position == approx([1.234375, 1 + 0.0625 * sign])


@pytest.mark.parametrize(("speed", "duration", "stop"), [(1, 0, 1.5), (-1, 0.5, 1.25), (0, 0, 1.5)])
def test_joint_outside_its_range_goes_no_further_out_and_is_not_pulled_in(speed, duration, stop):
    plan = plan_stop([speed, 0], (1.5, 1), command={A: {"max": 1.1}, B: {}})
    assert (plan.duration, plan.get_state(9).position) == (duration, [stop, 1])


@pytest.mark.parametrize(
    ("ceiling", "holds_positions", "stop"),
    [(1.1, True, 1.1), (0, True, 1.0625), (9, True, 1.125), (1.1, False, 1.125)],
)
def test_veto_shortens_a_stop_down_to_the_shortest_within_the_limits(
    ceiling, holds_positions, stop
):
    plan = plan_stop([0.5, 1], veto=CeilingVeto(ceiling, holds_positions=holds_positions))
    assert plan.get_state(9).position == approx([stop, 1.25])


@pytest.mark.parametrize(("is_safe", "stop"), [(True, 1.125), (False, 1.0625)])
def test_veto_never_lengthens_a_stop_and_without_a_safe_one_it_is_the_shortest(is_safe, stop):
    veto = mock.Mock(holds_positions=True)
    veto.filter.return_value = VetoResult([1.9, 1.9], -1, True, is_safe)
    plan = plan_stop([0.5, 1], veto=veto, command={A: {"min": -2}, B: {"max": 1.2}})
    assert plan.get_state(9).position == approx([stop, 1.2])
    veto.filter.assert_called_once_with(
        [1.125, 1.2], [-2, -math.inf], [math.inf, 1.2], [1.0625, 1.2]
    )


def test_exception_in_the_veto_gives_the_shortest_stop():
    plan = plan_stop([0.5, 1], veto=CeilingVeto(None, holds_positions=True))
    assert plan.get_state(9).position == [1.0625, 1.25]


@pytest.mark.parametrize(("distance", "is_acceleration_binding"), [(0.1, True), (3, False)])
def test_retraction_is_from_rest_to_rest_and_as_fast_as_the_limits_allow(
    distance, is_acceleration_binding
):
    plan = plan_retraction(
        make_arm_context({A: {"max_rate": 9}, B: {}}), [[1, 1], [1 - distance, 1 + distance / 2]]
    )
    times = np.linspace(0, plan.duration, 65)
    positions, velocities = np.array([plan.get_state(time) for time in times]).transpose(1, 0, 2)
    assert positions[[0, 16, 32, 64], 0] == approx(1 - distance * np.array([0, 0.15625, 0.5, 1]))
    assert positions[:, 1] - 1 == approx((1 - positions[:, 0]) / 2)
    assert not velocities[[0, -1]].any() and (velocities[1:-1, 0] < 0).all()
    ratios = [
        np.abs(velocities).max(),
        np.abs(np.diff(velocities, axis=0)).max() / times[1] / ACCELERATION,
    ]
    assert max(ratios) == approx(1, abs=0.02) and ratios[is_acceleration_binding] == max(ratios)


def test_retraction_follows_a_corner_of_the_path():
    plan = plan_retraction(make_arm_context(), [[1, 1], [1, 1], [0.95, 1], [0.9, 1], [0.9, 1.1]])
    assert len(plan.times) == 9
    assert [
        plan.get_state(plan.duration * fraction).position for fraction in (0.25, 0.5, 1)
    ] == match_commands([0.96875, 1], [0.9, 1], [0.9, 1.1])


def test_retraction_along_a_path_of_no_length_stays():
    plan = plan_retraction(make_arm_context(), [[1, 2], [1, 2]])
    assert plan.duration == 0 and plan.times.tolist() == [0]
    assert plan.points.tolist() == [[[1, 2]], [[0, 0]]]


@pytest.mark.parametrize(
    ("distance", "limits"),
    [(3, {"max_rate": 0.25}), (0.1, {"max_acceleration": 0.25})],
)
def test_retraction_keeps_each_joint_to_its_own_limits(distance, limits):
    waypoints = [[0, 0], [distance, distance / 2]]
    default, slow = (
        plan_retraction(make_arm_context({A: {}, B: declared}), waypoints)
        for declared in ({}, limits)
    )
    assert slow.duration / default.duration == approx(2)
