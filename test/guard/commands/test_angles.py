"""A continuous joint takes the short way round when its command wraps."""

import math

import numpy as np
import pytest
from pytest import approx
from support.gate import (
    FIRST_STEP,
    PERIOD,
    A,
    B,
    P,
    Q,
    compute_ramp_distance,
    make_position_channel,
    match_commands,
    start_arm_harness,
)

PI = math.pi
WITHIN_PI = {A: {"min": -PI, "max": PI}, B: {}}


def start_angle_harness(angle, command=None, **overrides):
    """Return a harness for an arm whose first joint is an angle at `angle` radians."""
    channel_models = [
        make_position_channel(0, **{"low": 2, "high": 4} | overrides),
        make_position_channel(1),
    ]
    return start_arm_harness((angle, 1), channel_models, command, {P: {"kind": "angle"}, Q: {}})


def test_joint_at_pi_stays_there_when_requested_across_the_wrap():
    harness = start_angle_harness(3.14)
    harness.step([3.14, 1])
    assert harness.step([-3.14, 1]) + harness.step([-3.1, 1]) == match_commands(
        [2 * PI - 3.14, 1], [2 * PI - 3.1, 1]
    )
    assert harness.step([3.14, 1]) == [[3.14, 1]]


def test_joint_measured_across_the_wrap_starts_on_the_requested_turn():
    assert start_angle_harness(-3.14).step([3.14, 1]) == match_commands(
        [2 * PI - 3.14 - FIRST_STEP, 1]
    )
    assert start_angle_harness(-3.0).step([2.5, 1]) == match_commands([2 * PI - 3 - FIRST_STEP, 1])


def test_limit_at_pi_causes_neither_a_full_turn_nor_a_jump():
    harness = start_angle_harness(3.14, {A: {"min": -PI, "max": PI, "max_rate": 5}, B: {}})
    harness.step([3.14, 1])
    sent = harness.run(0.1, [-3.14, 1])
    assert sent[0] == approx([3.14 + FIRST_STEP, 1]) and max(sent) == sent[-1] == [PI, 1]
    assert harness.step([-3.0, 1]) == match_commands([PI - FIRST_STEP, 1])


def test_move_of_most_of_a_turn_is_sent_as_requested():
    for requested, sent in (-2.45, -2.45), (-2.55, 2 * PI - 2.55):
        harness = start_angle_harness(3.0)
        harness.step([3.0, 1])
        assert harness.step([requested, 1]) == match_commands([sent, 1])


def test_driver_that_wraps_gets_the_original_message():
    harness = start_angle_harness(3.14, {A: {"max_rate": 1}, B: {}}, wraps_around=True)
    harness.step([3.14, 1])
    across = [-3.14, 1]
    assert harness.step(across)[0] is across


@pytest.mark.parametrize("command", [None, WITHIN_PI, {A: WITHIN_PI[A] | {"max_rate": 2}, B: {}}])
@pytest.mark.parametrize("sign", [-1, 1])
def test_joint_whose_driver_wraps_blends_the_short_way_round(command, sign):
    harness = start_angle_harness(3.0 * sign, command, wraps_around=True, low=-PI, high=PI)
    sent = [command[0] for command in harness.run(0.4, [-2.0 * sign, 1])]
    assert [(sign * value) % math.tau for value in sent] == approx(
        [3 + compute_ramp_distance(count) for count in range(1, 21)]
    )
    assert command is None or max(map(abs, sent)) <= PI


def test_limit_short_of_the_wrap_still_holds():
    harness = start_angle_harness(
        2.9, {A: {"min": -3, "max": 3}, B: {}}, wraps_around=True, low=-PI, high=PI
    )
    assert max(abs(command[0]) for command in harness.run(1, [-2.0, 1])) == 3


def test_unwrapping_one_joint_leaves_the_other_unchanged():
    harness = start_arm_harness(
        (1, 3.14),
        [make_position_channel(0), make_position_channel(1, low=2, high=4)],
        state={P: {}, Q: {"kind": "angle"}},
    )
    harness.step([1, 3.14])
    assert harness.step([1, -3.14]) == match_commands([1, 3.143185])


def test_blend_through_a_narrow_gap_at_the_wrap_stays_within_the_limits():
    limits = {A: {"min": -3.13, "max": 3.13}, B: {}}
    harness = start_angle_harness(3.0, limits, wraps_around=True, low=-PI, high=PI)
    assert max(abs(command[0]) for command in harness.run(1, [-2.0, 1])) <= 3.13


@pytest.mark.parametrize("sign", [-1, 1])
def test_wrapping_joint_outside_a_narrow_range_returns_without_a_jump(sign):
    limits = {A: {"min": -1, "max": 1}, B: {}}
    harness = start_angle_harness(1.2 * sign, limits, wraps_around=True, low=-PI, high=PI)
    assert harness.step([0, 1]) == match_commands([(1.2 - FIRST_STEP) * sign, 1])


@pytest.mark.parametrize("sign", [-1, 1])
def test_blend_crosses_a_narrow_gap_at_the_wrap(sign):
    limits = {A: {"min": -3.13, "max": 3.13}, B: {}}
    harness = start_angle_harness(3.0 * sign, limits, wraps_around=True, low=-PI, high=PI)
    angles = sign * np.unwrap([command[0] for command in harness.run(1.2, [-2.9 * sign, 1])])
    assert angles[-1] == approx(2 * PI - 2.9)
    assert -1e-9 < np.diff(angles).min() <= np.diff(angles).max() < PERIOD + 2 * (PI - 3.13)
