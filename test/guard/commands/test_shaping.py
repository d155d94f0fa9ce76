"""Requests pass untouched, or else are followed within the speed and acceleration limits."""

import math
import random
from unittest import mock

import numpy as np
import pytest
from pytest import approx
from support.gate import (
    ACCELERATION,
    FIRST_STEP,
    OPERATOR,
    PERIOD,
    A,
    B,
    CeilingVeto,
    P,
    compute_ramp_distance,
    follow_commands,
    make_position_channel,
    make_velocity_channel,
    match_commands,
    start_arm_harness,
    start_base_harness,
    stream_motion,
)

from ood_monitor.guard.events import Event
from ood_monitor.model.envelope import CommandChannelModel


@pytest.mark.parametrize("preceding_event", ["start", "reset", "operator", "silence", "stall"])
def test_arm_accelerates_in_a_straight_line_to_a_distant_request_after(preceding_event):
    harness = start_arm_harness(operator=OPERATOR)
    if preceding_event != "start":
        harness.step([1, 1])
    if preceding_event == "reset":
        harness.latch_with_alarm()
        harness.reset()
    if preceding_event == "operator":
        harness.step(operator=[1, 1])
    harness.run({"silence": 0.3, "stall": 0.12, "operator": 0.04}.get(preceding_event, 0))
    request = [2.0, 0.5]
    sent = harness.step(request)[-1:] + harness.run(2, request)
    # The first step covers the time since the last command, including that of `hold`.
    first_seconds = PERIOD * {"start": 1, "stall": 2, "silence": 0.5}.get(preceding_event, 0)
    speeds = ACCELERATION * (first_seconds + PERIOD * np.arange(20))
    distances = np.cumsum(speeds * [first_seconds, *[PERIOD] * 19])
    assert sent[:20] == match_commands(*([1 + value, 1 - value / 2] for value in distances))
    assert np.diff(sent, axis=0).max() == approx(PERIOD)
    assert sent[-1] is request


def test_commands_pass_untouched_once_the_blend_has_met_them():
    harness, request = start_arm_harness(), [1.15, 1]
    sent = harness.run(1, request)
    passed_count = sum(command is request for command in sent)
    # Accelerating at 2 rad/s^2 and braking at 1 rad/s^2 covers 0.15 rad in 0.67 s.
    assert passed_count == approx(50 - 0.67 / PERIOD, abs=2.5)
    assert harness.gate.get_status().counts == {
        "passed": passed_count,
        "limited": 50 - passed_count,
        "vetoed": 0,
        "blocked": 0,
    }
    jump = [-1, 2]
    assert harness.step(jump)[0] is jump


@pytest.mark.parametrize(
    ("requested", "expected"), [([1.125, 0.875], [1.125, 0.875]), ([1, 0.87], [1, 1 - FIRST_STEP])]
)
@pytest.mark.parametrize("recorded", [{"max_step_change": 0.125}, {"tolerance": 0.175}])
def test_first_request_passes_if_it_is_as_close_as_in_the_recordings(recorded, requested, expected):
    channel_models = [make_position_channel(index, **recorded) for index in (0, 1)]
    assert start_arm_harness(channel_models=channel_models).step(requested) == match_commands(
        expected
    )


@pytest.mark.parametrize(
    ("pause_periods", "requested", "sent"),
    [(3, 1.25, 1.25), (3, 1.26, 1 + 4 * FIRST_STEP), (0, 1.5, 1.5)],
)
def test_only_a_jump_is_blended_after_a_pause_in_the_stream(pause_periods, requested, sent):
    harness = start_arm_harness(
        channel_models=[make_position_channel(0, max_lead=0.125), make_position_channel(1)]
    )
    harness.step([1, 1])
    harness.run(pause_periods * PERIOD)
    assert harness.step([requested, 1]) == match_commands([sent, 1])


def test_slowest_joint_sets_the_pace_and_other_channels_are_not_limited():
    assert start_arm_harness(
        channel_models=[make_position_channel(0, max_rate=0.5), make_position_channel(1)]
    ).step([2, 2]) == match_commands([1 + FIRST_STEP / 2] * 2)
    assert start_base_harness(make_velocity_channel(), CommandChannelModel()).step(
        [1, 9]
    ) == match_commands([0.1, 9])


def test_one_request_is_enough_to_finish_the_blend():
    harness = start_arm_harness(command_topic={"timeout": 5})
    sent = harness.step([1.2, 1]) + harness.run(1)
    # Accelerating at 2 rad/s^2 and braking at 1 rad/s^2 covers 0.2 rad in 0.77 s.
    assert sent[-1] == [1.2, 1] and len(sent) == approx(0.77 / PERIOD, abs=3)
    assert 0 <= np.diff(sent, axis=0).min() <= np.diff(sent, axis=0).max() <= PERIOD
    assert harness.run(0.2) == []


@pytest.mark.parametrize("source", ["operator", "backup"])
def test_operator_and_backup_blend_in_too(source):
    backup = {"kind": "backup", "topic": "/backup", "last_resort": "hold"}
    harness = start_arm_harness(contingency=backup, operator=OPERATOR)
    assert harness.run(2 * PERIOD, **{source: [2, 1]}) == match_commands(
        [1 + FIRST_STEP, 1], [1 + 3 * FIRST_STEP, 1]
    )


def test_base_accelerates_as_recorded_after_a_reset_but_not_after_a_pause():
    harness = start_base_harness()
    assert harness.run(0.06, [1, -0.5]) == match_commands([0.1, -0.05], [0.2, -0.1], [0.3, -0.15])
    assert harness.run(0.2, [1, -0.5])[-1] == [1, -0.5]
    harness.run(0.1)
    assert harness.step([2, 2]) == [[2, 2]]
    harness.latch_with_alarm()
    harness.reset()
    assert harness.run(0.04, [1, 0]) == match_commands([0.1, 0], [0.2, 0])


@pytest.mark.parametrize(("requested", "sent"), [(0.25, 0.25), (0, 0), (-1, -0.1), (2, 1.1)])
@pytest.mark.parametrize("sign", [-1, 1])
def test_slowing_down_is_never_delayed_at_a_hand_over(requested, sent, sign):
    harness = start_base_harness(operator=OPERATOR)
    harness.run(0.3, [sign, 0])
    assert harness.step(operator=[sign * requested, 0]) == match_commands([sign * sent, 0])


def test_channel_that_is_neither_position_nor_velocity_starts_no_blend():
    assert start_base_harness(make_velocity_channel(), CommandChannelModel(max_lead=0.1)).step(
        [0.2, 9]
    ) == [[0.2, 9]]


def test_overshooting_arm_does_not_alter_a_running_stream():
    harness = start_arm_harness()
    harness.step([1, 1])
    assert harness.move_state([1.4, 1], 8, [1, 1]) == [[1, 1]] * 8


SIGNS = pytest.mark.parametrize("sign", [-1, 1])


def make_linear_requests(speed, count):
    """Return `count` requests that move the first joint from 1 rad at `speed`."""
    return [[1 + speed * PERIOD * step, 1] for step in range(count)]


def assert_gentle_stop(sent, stop):
    """Assert that the first joint moves one way to `stop`, and never brakes above the limit."""
    positions = np.array(sent)[:, 0]
    steps = np.diff(positions) * np.sign(stop - positions[0])
    assert positions[-1] == approx(stop) and steps.min() >= 0
    assert 0.9 * FIRST_STEP < -np.diff(steps).min() <= 1.001 * FIRST_STEP


def test_ordinary_stream_passes_untouched_under_jitter():
    harness = start_arm_harness(
        command={A: {"max_rate": 1.5, "max_acceleration": 4, "max": 3}, B: {}}
    )
    rng, start_time = random.Random(0), harness.steady_time
    requests = [[2 - math.cos(PERIOD * step), 1] for step in range(100)]
    for step, request in enumerate(requests):
        harness.skip_time(start_time + PERIOD * (step + rng.uniform(0, 0.3)) - harness.steady_time)
        harness.gate.handle_state([0, 1], harness.sent[-1] if step else [1, 1], *harness.times)
        harness.answer_samples()
        harness.gate.handle_command(request, *harness.times)
        assert harness.sent[-1] is request
    assert harness.notices == []


@SIGNS
def test_declared_acceleration_limits_a_running_stream_until_it_has_caught_up(sign):
    harness = start_arm_harness(command={A: {"max_acceleration": 1}, B: {}})
    requests = make_linear_requests(0.25 * sign, 90)
    sent = follow_commands(harness, requests)
    assert sent[1:4] == match_commands(
        *([1 + sign * compute_ramp_distance(count) / 2, 1] for count in (1, 2, 3))
    )
    assert np.abs(np.diff(sent, 2, axis=0)).max() <= 1.001 * PERIOD**2
    assert sent[-1] is requests[-1]
    assert harness.notices[0].event is Event.COMMAND_LIMITED


@pytest.mark.parametrize("period_fraction", [0.5, 1])
def test_declared_acceleration_holds_for_a_stream_above_its_nominal_rate(period_fraction):
    harness = start_arm_harness(command={A: {"max_acceleration": 1}, B: {}})
    harness.step([1, 1])
    for count in range(1, 9):
        harness.skip_time(period_fraction * PERIOD)
        harness.gate.handle_command([1 + 0.0002 * (2**count - 1), 1], *harness.times)
    assert harness.sent[-1][0] - 1 <= compute_ramp_distance(8) / 2


def test_declared_max_rate_and_not_the_recorded_speed_limits_a_running_stream():
    harness = start_arm_harness(command={A: {"max_rate": 1.5}, B: {}})
    sent = follow_commands(harness, [[1, 1]] + [[9, 1]] * 45)
    assert sent[1] == approx([1 + FIRST_STEP, 1])
    assert sent[-1][0] - sent[-2][0] == approx(1.5 * PERIOD)


@SIGNS
@pytest.mark.parametrize("is_blending", [False, True])
@pytest.mark.parametrize("last_step", [0, 0.002])
def test_request_to_slow_down_is_never_delayed(sign, is_blending, last_step):
    harness = start_arm_harness(command={A: {"max_acceleration": 2}, B: {}})
    follow_commands(
        harness,
        [[1 + 9 * sign, 1]] * 15
        if is_blending
        else [[1 + sign * compute_ramp_distance(count), 1] for count in range(16)],
    )
    request = [harness.sent[-1][0] + sign * last_step, 1]
    assert harness.sent[-1] == approx([1 + sign * compute_ramp_distance(15), 1])
    assert follow_commands(harness, [request] * 3) == [request] * 3


@SIGNS
@pytest.mark.parametrize("source", ["command", "operator"])
def test_joint_brakes_before_its_range_limit_and_not_earlier(sign, source):
    harness = start_arm_harness(command={A: {"min": 0.5, "max": 1.5}, B: {}}, operator=OPERATOR)
    requests = make_linear_requests(0.5 * sign, 70)
    sent = []
    for request in requests:
        sent += (
            follow_commands(harness, [request])
            if source == "command"
            else follow_commands(harness, [None], operator=request)
        )
    # The braking distance is 0.0625 rad.
    assert sent[:44] == requests[:44]
    assert_gentle_stop(sent, 1 + 0.5 * sign)


@SIGNS
def test_joint_outside_its_range_may_stay_or_return(sign):
    harness = start_arm_harness((1.5 * sign, 1), command={A: {"min": -1, "max": 1}, B: {}})
    assert harness.run(0.04, [2 * sign, 1]) == [[1.5 * sign, 1]] * 2
    # `hold` sends its last command half a period before the next request.
    assert harness.run(0.3)[-1] == [1.5 * sign, 1]
    assert harness.step([0, 1]) == match_commands([(1.5 - FIRST_STEP / 4) * sign, 1])


def test_veto_brakes_a_joint_gently_and_lets_it_return():
    veto = CeilingVeto(1.5, holds_positions=True)
    harness = start_arm_harness(veto=veto)
    requests = make_linear_requests(0.5, 70)
    sent = follow_commands(harness, requests)
    assert sent[:44] == requests[:44]
    assert_gentle_stop(sent, 1.5)
    assert harness.vetoes[0] == (requests[44], sent[44], approx(1.5 - 1.44 - 0.0625))
    assert harness.gate.get_status().counts == {
        "passed": 44,
        "limited": 0,
        "vetoed": 26,
        "blocked": 0,
    }
    assert follow_commands(harness, [[1.4, 1]] * 40)[-1] == [1.4, 1]


def test_veto_is_asked_about_the_stop_positions_within_the_range():
    veto = CeilingVeto(9, holds_positions=True)
    harness = start_arm_harness(command={A: {"min": -3, "max": 3, "max_rate": 1}, B: {}}, veto=veto)
    stream_motion(harness, [0.5, 0])
    veto.filter = mock.Mock(wraps=veto.filter)
    follow_commands(harness, [[1.41, 1]])
    veto.filter.assert_called_once_with(
        approx([1.4725, 1]), [-3, -math.inf], [3, math.inf], approx([1.4625, 1])
    )


@pytest.mark.parametrize("holds_positions", [False, True])
def test_operator_is_not_vetoed(holds_positions):
    harness = start_arm_harness(
        veto=CeilingVeto(0, holds_positions=holds_positions),
        command={A: {"max": 9}, B: {}},
        operator=OPERATOR,
    )
    assert harness.step(operator=[2, 1]) == match_commands([1 + FIRST_STEP, 1])


def test_substitute_of_a_veto_that_steers_is_sent_as_it_is_within_max_rate():
    veto = CeilingVeto(9)
    harness = start_arm_harness(command={A: {"max_rate": 5}, B: {}}, veto=veto)
    harness.step([1, 1])
    veto.ceiling = 0.85
    assert harness.run(0.04, [1, 1]) == match_commands([0.9, 1], [0.85, 1])
    veto.ceiling = 9
    assert harness.step([1, 1]) == match_commands([0.85 + FIRST_STEP, 1])


def test_other_channel_of_an_arm_keeps_its_own_limits_and_does_not_slow_the_joint():
    hold = {"kind": "hold", "measured": {A: P}, "values": {B: 0}}
    harness = start_arm_harness(
        channel_models=[make_position_channel(0), CommandChannelModel()],
        command={A: {"max_rate": 1}, B: {"max_rate": 10, "min": -0.5}},
        contingency=hold,
    )
    sent = [harness.step([1 + 0.01 * step, -9])[0] for step in range(3)]
    assert sent == match_commands([1, -0.2], [1.01, -0.4], [1.02, -0.5])
    assert harness.gate.decision.limited


def test_blend_continues_when_the_controller_skips_a_command():
    harness = start_arm_harness()
    harness.run(0.1, [2, 1])
    assert harness.step()[0][0] > 1 + compute_ramp_distance(5)


def test_blend_meets_a_moving_request_without_overtaking_it():
    harness = start_arm_harness()
    requests = [[1.1 + 0.01 * step, 1] for step in range(90)]
    sent = follow_commands(harness, requests)
    assert (np.array(sent) <= requests).all() and sent[-1] is requests[-1]
    assert np.abs(np.diff(sent, 2, axis=0)).max() <= 1.001 * FIRST_STEP


@SIGNS
@pytest.mark.parametrize(
    ("previous_distance", "distance", "step"),
    [
        (9, -1e-6, -1e-6),
        (9, -0.099, -FIRST_STEP),
        (9, -0.101, 14 * FIRST_STEP),
        (0.3, 0.25, 16 * FIRST_STEP),
    ],
)
def test_request_that_jumps_back_to_the_joint_stops_it_at_once(
    sign, previous_distance, distance, step
):
    harness = start_arm_harness()
    position = 1 + sign * compute_ramp_distance(15)
    follow_commands(harness, [[position + sign * previous_distance, 1]] * 15)
    sent = follow_commands(harness, [[position + sign * distance, 1]])
    assert sent == [approx([position + sign * step, 1], abs=1e-8)]


@SIGNS
@pytest.mark.parametrize(("jump", "is_stopped"), [(0.041, True), (0.039, False)])
def test_request_that_reverses_at_up_to_twice_the_recorded_speed_is_no_jump(sign, jump, is_stopped):
    harness = start_arm_harness(command={A: {"max_acceleration": 2}, B: {}})
    position = stream_motion(harness, [0.03 * sign, 0], 20)[0]
    sent = follow_commands(harness, [[position - sign * jump, 1]])
    # From 0.03 rad/s, one period of deceleration leaves -0.01 rad/s.
    step = -FIRST_STEP if is_stopped else -0.01 * PERIOD
    assert sent == match_commands([position + sign * step, 1])


def test_new_source_near_the_joint_does_not_stop_it_at_once():
    harness = start_arm_harness(operator=OPERATOR)
    position = follow_commands(harness, [[9, 1]] * 15)[-1][0]
    sent = follow_commands(harness, [None], operator=[position - 0.01, 1])
    assert sent[0] == approx([position + 14 * FIRST_STEP, 1])


@pytest.mark.parametrize(("limit", "sign"), [({"max": 1.5}, 1), ({"min": 0.5}, -1)])
def test_joint_brakes_before_a_one_sided_limit_within_its_acceleration(limit, sign):
    harness = start_arm_harness(command={A: limit, B: {}})
    stream_motion(harness, [0.5 * sign, 0])
    follow_commands(harness, [[1 + sign * 0.01 * step, 1] for step in range(41, 80)])
    positions = sign * (np.array(harness.sent)[30:, 0] - 1)
    assert positions.max() == positions[-1] == approx(0.5)
    assert np.abs(np.diff(positions, 2)).max() <= 1.001 * FIRST_STEP
    assert np.diff(positions).min() >= 0


def test_clamped_joint_rests_at_its_limit_while_the_other_follows_its_request():
    harness = start_arm_harness(command={A: {"max": 1.5}, B: {}})
    stream_motion(harness, [0.5, 0.25])
    requests = [[1 + 0.01 * step, 1 + 0.005 * step] for step in range(41, 120)]
    assert follow_commands(harness, requests)[-1] == approx([1.5, requests[-1][1]])
    assert harness.gate._arbiter.history.get_motion().velocity == approx([0, 0.25])


def test_blend_keeps_to_the_recorded_speed_although_max_rate_is_higher():
    harness = start_arm_harness(command={A: {"max_rate": 5}, B: {}})
    sent = follow_commands(harness, [[-1.5, 1]] * 50)
    assert np.diff(sent, axis=0).min() == approx(-PERIOD)


def test_joint_reaches_its_minimum_beside_a_channel_that_is_no_joint():
    harness = start_arm_harness(
        channel_models=[make_position_channel(0), CommandChannelModel()],
        command={A: {"min": 0.75, "max_rate": 1}, B: {}},
        contingency={"kind": "hold", "measured": {A: P}, "values": {B: 0}},
    )
    positions = np.array(follow_commands(harness, [[0, 1]] * 60))[:, 0]
    assert positions.min() == positions[-1] == approx(0.75)
    assert np.diff(positions).min() == approx(-0.5 * PERIOD, abs=0.003)


def test_operators_velocity_is_not_vetoed():
    harness = start_base_harness(veto=CeilingVeto(0), operator=OPERATOR)
    assert harness.run(0.4, operator=[1, 0])[-1] == [1, 0]


def test_steering_veto_gets_the_range_that_is_in_reach_since_the_command_in_force():
    veto = CeilingVeto(9)
    harness = start_arm_harness(command={A: {"max_rate": 1}, B: {}}, veto=veto)
    harness.step([1, 1])
    harness.step()
    with mock.patch.object(veto, "filter", wraps=veto.filter) as filter_command:
        harness.step([1.001, 1])
    _, low, high, previous = filter_command.call_args.args
    assert (low[0], high[0], previous) == (approx(0.96), approx(1.04), [1, 1])


def test_jump_beyond_a_limit_is_not_passed_as_a_jump_to_the_limit():
    harness = start_arm_harness(command={A: {"max": 1.5}, B: {}})
    harness.run(0.1, [1, 1])
    assert harness.step([9, 1]) == match_commands([1 + FIRST_STEP, 1])


def test_steady_error_is_allowed_for_only_at_a_measured_start():
    channel_models = [make_position_channel(index, tolerance=0.175) for index in (0, 1)]
    harness = start_arm_harness(channel_models=channel_models, operator=OPERATOR)
    harness.step([1, 1])
    assert harness.step(operator=[1.1, 1]) == match_commands([1 + FIRST_STEP, 1])


def test_braking_before_a_limit_is_reported_as_limited():
    harness = start_arm_harness(command={A: {"max": 1.5}, B: {}})
    stream_motion(harness, [0.5, 0])
    for step in range(41, 50):
        request = [1 + 0.01 * step, 1]
        (sent,) = follow_commands(harness, [request])
        assert harness.gate.decision.limited == (sent != request)
    assert sent != request


@pytest.mark.parametrize(("jump", "is_stopped"), [(0.07, False), (0.09, True)])
def test_request_stops_a_joint_only_by_a_jump_of_twice_its_recorded_speed(jump, is_stopped):
    channel_models = [make_position_channel(index, max_rate=2) for index in (0, 1)]
    harness = start_arm_harness(channel_models=channel_models, command={A: {"max_rate": 2}, B: {}})
    position = stream_motion(harness, [0.5, 0])[0]
    (sent,) = follow_commands(harness, [[position - jump, 1]])
    assert (sent[0] < position) == is_stopped


def test_slow_senders_joint_brakes_before_a_limit_within_its_acceleration():
    harness = start_arm_harness(command={A: {"max": 1.5}, B: {}})
    stream_motion(harness, [0.5, 0])
    positions = []
    for step in range(42, 56, 2):
        follow_commands(harness, [None], channels=())
        positions.append(follow_commands(harness, [[1 + 0.01 * step, 1]])[-1][0])
    assert np.abs(np.diff(positions, 2)).max() <= 1.001 * ACCELERATION * (2 * PERIOD) ** 2
    assert max(positions) <= 1.5
