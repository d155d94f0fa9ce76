"""Predictions, estimates and decisions of hand-built servo models."""

import math

import numpy as np
import pytest
from support.veto import RESERVE, make_servo_component, make_servo_veto, observe_sample

from ood_monitor.veto.reach_back.chain import apply_screw
from ood_monitor.veto.reach_back.clearance import compute_limit_clearance
from ood_monitor.veto.reach_back.context import make_context
from ood_monitor.veto.reach_back.dynamics import advance_prediction, start_prediction
from ood_monitor.veto.reach_back.observer import update_estimate

# In one sample, it moves forward by a tenth of command 0, and turns by a tenth of command 1.
BASE = {"weights": [[0.1, 0], [0, 0], [0, 0.1]], "is_planar": 1, "period": [0, 0, math.tau]}
CAR = BASE | {
    "weights": [[0.1, 0], [0, 0], [0, 0]],
    "steering_axes": [0, 1],
    "steering_gain": 0.2,
    "steering_radians_per_unit": 0.5,
}
# The position moves halfway to its command in each sample.
POSITION_JOINT = {
    "weights": [[1]],
    "servo": (0, 0.5, 1, np.inf, np.inf),
    "follows_output": [1],
    "holds_position": [1],
    "feedback_scale": [1],
}


def observe_state(context, state, applied=None, is_restart=False):
    """Update the context's estimate, by default with a command of zero, and return the estimate."""
    applied = np.zeros(context.parameters.command_count) if applied is None else applied
    update_estimate(context, np.array(state, float), np.array(applied, float), is_restart)
    return context.workspace.estimate


def make_context_at(state, **options):
    """Return the context of a hand-built servo model, at rest in `state`."""
    context = make_context(make_servo_component(**options).parameters)
    observe_state(context, state, is_restart=True)
    return context


def predict_channels(context, command, step_count=1):
    """Return the channels after each of `step_count` samples under a constant command."""
    start_prediction(context, np.array(command, float))
    rows = []
    for _ in range(step_count):
        advance_prediction(context, 0)
        rows.append(context.workspace.predicted[: context.parameters.channel_count].copy())
    return np.array(rows)


@pytest.mark.parametrize(
    ("servo", "expected_outputs"),
    [
        pytest.param((1.25, 1, 1, np.inf, np.inf), [0, 0.75, 1], id="fractional delay"),
        pytest.param((0, 0.5, 1, np.inf, np.inf), [0.5, 0.75, 0.875], id="one lag"),
        pytest.param((0, 0.5, 0.5, np.inf, np.inf), [0.25, 0.5625, 0.828125], id="two lags"),
        pytest.param((0, 1, 1, 0.4, 0.1), [0.4, 0.8, 1], id="rate limit"),
    ],
)
def test_a_speed_servo_has_the_step_response_of_its_settings(servo, expected_outputs):
    positions = predict_channels(make_context_at([0], servo=servo), [1], step_count=3)
    assert positions[:, 0] == pytest.approx(0.1 * np.cumsum(expected_outputs))


def test_a_servo_brakes_at_its_own_rate_limit():
    context = make_context_at([0], servo=(0, 1, 1, 0.1, 0.4))
    observe_state(context, [0], [1], is_restart=True)
    assert predict_channels(context, [0], step_count=3)[:, 0] == pytest.approx([0.06, 0.08, 0.08])


def test_a_base_moves_along_its_mean_heading_during_the_step():
    context = make_context_at([1, 2, 0.5], **BASE)
    expected = [1 + 0.1 * math.cos(0.55), 2 + 0.1 * math.sin(0.55), 0.6]
    assert predict_channels(context, [1, 1])[0] == pytest.approx(expected)
    assert context.workspace.path_length[:3] == pytest.approx([0.1, 0.1, 0.1])


@pytest.mark.parametrize("speed", [0, 0.5, -1])
def test_a_car_turns_by_its_speed_times_the_tangent_of_its_steering(speed):
    heading = predict_channels(make_context_at([0, 0, 0], **CAR), [speed, 1])[0, 2]
    assert heading == pytest.approx(0.2 * speed * math.tan(0.5))


@pytest.mark.parametrize("scale", [1, -1, 3])
def test_the_heading_is_read_from_a_quaternion_of_any_sign_and_norm(scale):
    quaternion = scale * np.array([0, 0, math.sin(0.35), math.cos(0.35)])
    context = make_context_at([1, 2, *quaternion], has_quaternion_heading=1, **BASE)
    assert context.workspace.estimate[:3] == pytest.approx([1, 2, 0.7])


def test_a_tip_follows_its_joint_from_where_it_was_measured():
    context = make_context_at(
        [0.5, 1.02, 0],
        tip_channel_count=2,
        joint_count=1,
        joint_reference=[0.5],
        joint_screws=[[0, 0, 1, 0, 0, 0]],
        reference_tip=[1, 0, 0],
    )
    expected = [0.6, math.cos(0.1) + 0.02, math.sin(0.1)]
    assert predict_channels(context, [1])[0] == pytest.approx(expected, abs=1e-6)
    assert context.workspace.path_length[1:3] == pytest.approx([2 * math.sin(0.05)] * 2)


def test_a_screw_rotates_about_an_offset_axis_or_translates():
    about_x_of_1 = np.array([0.0, 0, 1, 0, -1, 0])
    assert apply_screw(about_x_of_1, math.pi / 2, 2.0, 0.0, 3.0) == pytest.approx((1, 1, 3))
    along_z = np.array([0.0, 0, 0, 0, 0, 1])
    assert apply_screw(along_z, 0.5, 2.0, 0.0, 3.0) == pytest.approx((2, 0, 3.5))


@pytest.mark.parametrize(
    ("forward_error", "expected_speed"), [(0.001, 0), (0.02, 0.04), (-5, -0.2)]
)
def test_a_position_error_corrects_the_speed_above_standstill_and_up_to_a_bound(
    forward_error, expected_speed
):
    gain = [[0], [0], [0], [2]]
    context = make_context_at(
        [0, 0, math.pi / 2], observer_gain=gain, standstill_threshold=[0.01], **BASE
    )
    estimate = observe_state(context, [0, forward_error, math.pi / 2])
    assert estimate[3] == pytest.approx(expected_speed)


def test_a_position_servo_is_read_from_its_channel_and_a_restart_assumes_it_at_rest():
    options = POSITION_JOINT | {"feedback_scale": [2], "feedback_offset": [0.1]}
    context = make_context_at([0.3], **options)
    assert context.workspace.estimate[:5] == pytest.approx([0.3, 0.7, 0, 0.7, 0.7])
    assert observe_state(context, [0.4], [1])[:5] == pytest.approx([0.4, 0.9, 0.15, 1, 1])


@pytest.mark.parametrize(
    ("zone", "position", "expected_distance"),
    [
        ({"zone_low": [[1, 1]], "zone_high": [[2, 2]]}, (-2, -3), 5),
        ({"zone_low": [[1, 1]], "zone_high": [[2, 2]]}, (1.2, 1.5), -0.2),
        ({"corner_count": [3], "zone_sign": [1]}, (1, -2), 2),
        ({"corner_count": [3], "zone_sign": [-1]}, (1, -2), -2),
        ({"corner_count": [3], "zone_sign": [-1]}, (1, 0.75), 0.75),
    ],
)
def test_a_zone_clearance_is_the_scaled_distance_beyond_its_radius(
    zone, position, expected_distance
):
    context = make_context_at(
        position,
        weights=np.eye(2),
        zone_count=1,
        zone_channel_count=[2],
        zone_channel=[[0, 1]],
        corners=[[(0, 0), (4, 0), (0, 4)]],
        zone_radius=[0.25],
        zone_scale=[0.5],
        **zone,
    )
    predict_channels(context, [0, 0])
    assert compute_limit_clearance(context, 1) == pytest.approx(0.5 * (expected_distance - 0.25))


def test_a_speed_is_reduced_until_the_stop_and_its_path_error_clear_the_reserve():
    veto = make_servo_veto()
    veto.warm_up()
    observe_sample(veto, [0.7], [0])
    result = veto.filter([1], [-1], [1])
    # The largest multiple of 1/32 for which 0.7 + 0.11 * speed is at most 0.8.
    assert (list(result.command), result.vetoed, result.safe) == ([29 / 32], True, True)
    assert result.margin == pytest.approx((0.19 - RESERVE) / (1 - RESERVE))
    assert veto.tightest_region.name == "x max 1"


def test_a_limit_that_training_added_has_no_region():
    veto = make_servo_veto(region_number=[0])
    observe_sample(veto, [0.7], [0])
    assert veto.filter([1], [-1], [1]).vetoed
    assert veto.tightest_region is None


def test_a_slowed_base_keeps_its_curvature_and_a_slowed_car_its_steering():
    base, car = (make_servo_veto(keeps_path=1, **options) for options in (BASE, CAR))
    for veto in base, car:
        observe_sample(veto, [0.75, 0, 0], [0, 0])
    speed, turn_rate = base.filter([1, 0.5], [-1, -1], [1, 1]).command
    assert (speed, turn_rate) == pytest.approx((0.453125, 0.5 * 0.453125))
    assert car.filter([1, 0.5], [-1, -1], [1, 1]).command == pytest.approx([0.453125, 0.5])


def test_a_base_that_may_not_advance_may_still_turn():
    veto = make_servo_veto(keeps_path=1, **BASE)
    observe_sample(veto, [0.9, 0, 0], [0, 0])
    assert list(veto.filter([1, 0.5], [-1, -1], [1, 1]).command) == [0, 0.5]


@pytest.mark.parametrize(("previous", "expected"), [(None, 0.5 + 0.5 * 19 / 32), ([0.6], 0.8)])
def test_a_position_is_bisected_from_the_command_in_force(previous, expected):
    veto = make_servo_veto(**POSITION_JOINT)
    observe_sample(veto, [0.5], [0])
    assert veto.filter([1], [-1], [1], previous).command == pytest.approx([expected])


def test_slip_lengthens_the_path_of_a_base_only_while_it_turns():
    context = make_context_at([0, 0, 0], slip_gain=2, pivot_slip=0.3, **BASE)
    path_lengths = []
    for command in [1, 0], [0, -1], [1, 1]:
        predict_channels(context, command)
        path_lengths.append(context.workspace.path_length[0])
    # A tenth of the path is kept in hand, so slip counts ten times.
    assert path_lengths == pytest.approx([0.1, 10 * 0.03, 0.1 + 10 * (0.02 + 0.03)])


def test_recent_slip_still_counts_and_fades_as_measurements_arrive():
    context = make_context_at([0, 0, 0], slip_gain=2, observer_gain=0.25 * np.eye(3), **BASE)
    lengths = context.workspace.unmeasured_path_length
    observe_state(context, [0.1, 0, 0.1], [1, 1])
    assert lengths[:3] == pytest.approx([0.15, 0.15, 0])
    observe_state(context, [0.2, 0, 0.2], [1, 1], is_restart=True)
    assert not lengths.any()


def test_a_prediction_that_diverges_in_one_channel_leaves_no_innovation_in_another():
    context = make_context_at([0, 0], weights=np.eye(2))
    context.workspace.estimate[1] = math.inf
    assert list(observe_state(context, [0.3, 0.4])[:2]) == [0.3, 0.4]
    assert not context.workspace.innovation.any()


def test_a_position_command_does_not_follow_a_joint_that_sags_into_the_reserve():
    veto, command = make_servo_veto(**POSITION_JOINT), [0.79]
    observe_sample(veto, command, command)
    for _ in range(100):
        observe_sample(veto, [command[0] + 0.02], command)
        command = list(veto.filter([command[0] + 0.01], [-1], [1], command).command)
    assert 0.79 <= command[0] <= 0.8
    assert not veto.filter([command[0] - 0.01], [-1], [1], command).vetoed
