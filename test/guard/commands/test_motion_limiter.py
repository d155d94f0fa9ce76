"""Single steps within the speed and acceleration limits."""

import math
import random

import pytest
from pytest import approx
from support.gate import (
    FIRST_STEP,
    PERIOD,
    A,
    make_position_channel,
    make_profile,
    make_velocity_channel,
)

from ood_monitor.guard.commands.motion_limiter import MotionLimiter
from ood_monitor.guard.commands.values import MotionState
from ood_monitor.model.envelope import CommandChannelModel

JOINT = make_position_channel(0)
SIGNS = pytest.mark.parametrize("sign", [-1, 1])


def make_limiter(*channel_models, contingency="hold", **declared):
    """Return a limiter, by default for one joint. Its first channel has the `declared` limits."""
    channel_models = channel_models or [JOINT]
    command = {f"/cmd/data/{index}": {} for index in range(len(channel_models))} | {A: declared}
    return MotionLimiter(make_profile(command, contingency=contingency), channel_models)


def step_joint(limiter, start, target, sign=1, seconds=PERIOD):
    """Return a joint's (position, velocity) after one step, with all directions times `sign`."""
    start, target = (
        MotionState([sign * position], [sign * velocity]) for position, velocity in (start, target)
    )
    (position,), (velocity,) = limiter.step_toward(start, target, seconds, limiter.max_speeds)
    return sign * position, sign * velocity


def make_rest_state(*position):
    """Return the state at rest at `position`."""
    return MotionState(list(position), [0.0] * len(position))


@pytest.mark.parametrize(
    ("declared", "max_speed", "blend_speed"), [(None, 1, 1), (3, 3, 1), (0.5, 0.5, 0.5)]
)
def test_declared_speed_replaces_the_recorded_one_but_never_speeds_up_a_blend(
    declared, max_speed, blend_speed
):
    limiter = make_limiter(max_rate=declared)
    assert (limiter.max_speeds, limiter.blend_speeds) == ([max_speed], [blend_speed])


@pytest.mark.parametrize(
    ("recorded", "declared", "expected"),
    [
        ({"max_acceleration": 5}, None, 5),
        ({"max_acceleration": 0.5}, None, 2),
        ({"max_rate": 3}, None, 6),
        ({"max_rate": math.inf}, None, 1e15),
        ({"max_acceleration": 5}, 0.5, 0.5),
    ],
)
def test_default_acceleration_is_the_recorded_one_and_stops_within_half_a_second(
    recorded, declared, expected
):
    limiter = make_limiter(make_position_channel(0, **recorded), JOINT, max_acceleration=declared)
    assert limiter.max_accelerations == [expected, 2]
    assert limiter.declared_indices == ([0] if declared else [])


@SIGNS
def test_stop_position_is_the_braking_distance_ahead_for_joints_only(sign):
    state = MotionState([1, 2, 3], [0.5 * sign, 9, -3 * sign])
    limiter = make_limiter(JOINT, make_velocity_channel(), JOINT)
    assert limiter.compute_stop_position(state) == [1 + 0.0625 * sign, 2, 3 - 2.25 * sign]
    assert state.position == [1, 2, 3]


@SIGNS
@pytest.mark.parametrize(
    ("declared", "speed", "expected"), [(None, 0.5, 2), (None, 3, 6), (1, 3, 1)]
)
def test_only_a_default_deceleration_rises_with_an_unrecorded_speed(
    sign, declared, speed, expected
):
    limiter = make_limiter(max_acceleration=declared, max_rate=0.25)
    assert limiter.get_deceleration(0, sign * speed) == expected
    new_speed = speed - expected * PERIOD
    assert step_joint(limiter, (0, speed), (99, 0), sign) == approx((new_speed * PERIOD, new_speed))


@pytest.mark.parametrize(
    ("max_step_change", "declared", "margin", "tolerance"),
    [(0.25, None, 0, 0.5), (0.75, None, 0, 0.75), (0.75, 1, 0, 0.25), (0.75, None, 0.25, 1)],
)
@SIGNS
def test_continuous_step_differs_from_its_neighbors_by_at_most_the_tolerance(
    sign, max_step_change, declared, margin, tolerance
):
    limiter = make_limiter(
        make_position_channel(0, max_step_change=max_step_change), JOINT, max_acceleration=declared
    )

    def is_continuous(step, next_step):
        target = MotionState([1 + step, 0], [2 * next_step, 0])
        return limiter.is_continuous(MotionState([1, 0], [3, 0]), target, 0.5, [margin, 0])

    within, beyond = 1.5 + sign * tolerance, 1.5 + sign * (tolerance + 0.01)
    assert is_continuous(within, within) is is_continuous(1.5, within) is True
    assert is_continuous(beyond, beyond) is is_continuous(1.5, beyond) is False


def test_every_joint_must_be_continuous():
    limiter = make_limiter(make_velocity_channel(), JOINT, JOINT)
    start, margins = make_rest_state(0, 0, 0), [0, 0, 0]
    assert limiter.is_continuous(start, make_rest_state(9, 0, 0), PERIOD, margins)
    assert not limiter.is_continuous(start, make_rest_state(0, 0, 1), PERIOD, margins)


def test_joints_leave_rest_in_a_straight_line_and_other_channels_take_their_target():
    limiter = make_limiter(JOINT, CommandChannelModel(), JOINT, JOINT)
    target = make_rest_state(0.5, 7, -1, 0)
    position, velocity = limiter.step_toward(
        make_rest_state(0, 0, 0, 0), target, PERIOD, limiter.max_speeds
    )
    assert position == approx([FIRST_STEP / 2, 7, -FIRST_STEP, 0])
    assert velocity == approx([0.02, 0, -0.04, 0])
    assert target == make_rest_state(0.5, 7, -1, 0)


def test_joints_share_the_speed_limit_of_the_slowest():
    limiter = make_limiter(JOINT, JOINT)
    state = limiter.step_toward(
        MotionState([0, 0], [0.24, -0.48]), make_rest_state(5, -10), PERIOD, [0.25, 1]
    )
    assert state.velocity == approx([0.25, -0.5]) and state.position == approx([0.005, -0.01])


def test_joint_that_slows_down_does_not_wait_for_one_that_speeds_up():
    limiter = make_limiter(JOINT, JOINT)
    state = limiter.step_toward(
        MotionState([0, 0], [0.53, 0]), make_rest_state(5, 10), PERIOD, [1, 1]
    )
    assert state.velocity == approx([0.5, 0.04])


def test_step_of_no_duration_keeps_the_joints_state():
    limiter = make_limiter(JOINT, CommandChannelModel())
    assert limiter.step_toward(MotionState([1, 2], [3, 0]), make_rest_state(5, 6), 0, [1, 1]) == (
        [1, 6],
        [3, 0],
    )


@SIGNS
def test_approach_brakes_at_half_the_limit_and_ends_exactly_on_the_target(sign):
    limiter, state = make_limiter(), (0, 0.2)
    for _ in range(16):
        gap, state = 0.024 - state[0], step_joint(limiter, state, (0.024, 0), sign)
        # This step, and a stop at 1 rad/s^2 after it, fill the gap.
        assert state[1] * PERIOD + state[1] ** 2 / 2 == approx(gap, abs=1e-8)
    assert state == (0.024, 0)


@SIGNS
@pytest.mark.parametrize(
    ("gap", "target_speed", "expected_speed"),
    [(0.06, 0.5, 0.7), (0.024, -0.1, 0.1), (-0.024, 0.5, 0.3), (0, 0.5, 0.5)],
)
def test_moving_target_is_followed_so_that_it_may_brake_at_the_limit(
    sign, gap, target_speed, expected_speed
):
    # From 0.7 rad/s, a stop takes 0.06 rad more than the target's from 0.5 rad/s.
    target = 1 + gap + target_speed * PERIOD, target_speed
    state = step_joint(make_limiter(), (1, expected_speed + 0.01), target, sign)
    assert state == approx((1 + expected_speed * PERIOD, expected_speed))


@SIGNS
@pytest.mark.parametrize(("distance", "target_speed"), [(0, 0), (0.01, 0), (0.01, 0.5), (0.019, 0)])
def test_request_to_slow_down_is_not_overtaken(sign, distance, target_speed):
    state = step_joint(make_limiter(), (1, 1), (1 + distance, target_speed), sign)
    assert state == (1 + distance, approx(distance / PERIOD))


@SIGNS
def test_target_beyond_the_next_step_is_braked_for_at_the_limit(sign):
    assert step_joint(make_limiter(), (1, 1), (1.0193, 0), sign) == approx((1.0192, 0.96))


@SIGNS
def test_only_the_joint_whose_stop_is_not_allowed_brakes(sign):
    limiter = make_limiter(JOINT, JOINT, CommandChannelModel())
    start = MotionState([0, 0, 0], [0.98 * sign, 0.5, 0])
    planned = MotionState([0.02 * sign, 0.01, 5], [sign, 0.5, 0])
    # A step at 0.96 rad/s and the stop after it cover 0.2496 rad.
    allowed = [0.2496 * sign, limiter.compute_stop_position(planned)[1], 4]
    position, velocity = limiter.brake_before(start, planned, allowed, PERIOD)
    assert position == approx([0.0192 * sign, 0.01, 4]) and velocity == approx(
        [0.96 * sign, 0.5, 0]
    )
    assert allowed[0] == 0.2496 * sign


@SIGNS
def test_braking_never_goes_further_than_the_planned_step(sign):
    start, planned = MotionState([0], [0.5 * sign]), MotionState([0.005 * sign], [0.25 * sign])
    assert make_limiter().brake_before(start, planned, [0.02 * sign], PERIOD) == planned


def test_jump_to_a_forbidden_position_becomes_a_step_toward_the_allowed_one():
    state = make_limiter().brake_before(make_rest_state(0), make_rest_state(1), [0.5], PERIOD)
    assert state.position == approx([FIRST_STEP])


def make_vehicle_limiter():
    """Return a limiter for a velocity, a steering angle and a channel of unknown kind."""
    other = CommandChannelModel(max_rate=0.1, max_lead=0.1)
    return make_limiter(
        make_velocity_channel(max_lead=0.25),
        make_position_channel(1, max_lead=0.125),
        other,
        contingency="stop",
    )


@pytest.mark.parametrize(
    ("target", "expected"), [([1.25, 0.875, 9], True), ([0.74, 1, 1], False), ([1, 1.13, 1], False)]
)
def test_recorded_step_bounds_velocities_and_steering_angles(target, expected):
    assert make_vehicle_limiter().is_within_recorded_step([1, 1, 1], target) is expected


@SIGNS
@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ([3, 1.1], [1.625, 1.03125]),
        ([2, 0], [1.125, 0.875]),
        ([0.25, 0], [0.25, 0.875]),
        ([-2, 1], [-0.625, 1]),
    ],
)
def test_ramp_keeps_proportions_and_slows_a_velocity_at_once(sign, target, expected):
    ramped = make_vehicle_limiter().ramp_toward(
        [sign, sign, 0], [sign * target[0], sign * target[1], 9], 0.125
    )
    assert ramped == approx([sign * expected[0], sign * expected[1], 9])


def test_ramp_returns_a_reachable_target_itself_and_leaves_joints_alone():
    target = [1.625, 0.875, 9]
    assert make_vehicle_limiter().ramp_toward([1, 1, 0], target, 0.125) is target
    assert make_limiter(JOINT, JOINT, JOINT).ramp_toward([0, 0, 0], target, 0.125) is target


@pytest.mark.parametrize("seed", range(8))
def test_random_approaches_keep_to_the_limits_and_arrive_without_overshoot(seed):
    rng = random.Random(seed)
    channel_models = [
        make_position_channel(0, max_rate=rng.uniform(1, 3), max_acceleration=rng.uniform(3, 20))
        for _ in range(3)
    ]
    limiter = make_limiter(*channel_models)
    state, target = (
        make_rest_state(0, 0, 0),
        make_rest_state(*(rng.uniform(-1, 1) for _ in range(3))),
    )
    for _ in range(100):
        seconds = rng.uniform(0.01, 0.05)
        previous, state = state, limiter.step_toward(state, target, seconds, limiter.max_speeds)
        for index, speed in enumerate(state.velocity):
            assert abs(state.position[index] - previous.position[index] - speed * seconds) < 1e-8
            assert abs(speed) <= limiter.max_speeds[index] + 1e-6
            has_arrived = state.position[index] == target.position[index]
            change = abs(speed) - abs(previous.velocity[index])
            assert (change if has_arrived else abs(change)) <= limiter.max_accelerations[
                index
            ] * seconds + 1e-6
            assert (
                0
                <= previous.position[index] / target.position[index]
                <= state.position[index] / target.position[index]
                <= 1
            )
    assert state == target
