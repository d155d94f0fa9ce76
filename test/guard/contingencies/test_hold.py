"""The `hold` contingency: braking, holding, and what it does without a trusted reading."""

import math

import numpy as np
import pytest
from pytest import approx
from support.gate import (
    FIRST_STEP,
    HOLD,
    PERIOD,
    A,
    B,
    GateHarness,
    InstrumentedArmHarness,
    P,
    Q,
    follow_commands,
    follow_contingency,
    make_envelope,
    make_model,
    make_position_channel,
    make_profile,
    match_commands,
    start_arm_harness,
    start_driving_harness,
    stream_motion,
)

from ood_monitor.guard.events import TRANSIENT_EVENT_SECONDS, Event
from ood_monitor.model.envelope import CommandChannelModel

RATE_LIMITED = {A: {"max_rate": 10}, B: {}}


def test_hold_takes_the_position_once():
    harness = start_driving_harness(HOLD)
    assert harness.latch_with_alarm()[0] == [0.9, 0.8]
    harness.state = [0.5, 0.5]
    assert harness.run(1) == [[0.9, 0.8]] * 50


def test_hold_keeps_the_last_command_of_a_joint_whose_state_is_stale():
    harness = start_driving_harness(HOLD)
    assert harness.run(0.5, [2, 2], channels=(0,))[-1] == approx([0.9, 2])
    assert Event.LAST_RESORT in harness.active_events


def test_hold_does_not_return_to_an_old_reading_that_has_not_timed_out():
    harness = start_driving_harness(HOLD, command_topic={"timeout": 0.1})
    assert harness.run(0.14, channels=())[0] == [1, 1]
    assert harness.gate.mode == "active"


@pytest.mark.parametrize("origin", ["sensory", "semantic"])
def test_hold_does_not_go_to_a_reading_that_the_alarm_names(origin):
    harness = start_driving_harness(HOLD)
    harness.state = [40, 0.8]
    assert harness.latch_with_alarm(P, origin=origin)[0] == [1, 0.8]


def test_hold_does_not_go_to_a_non_finite_reading():
    harness = start_driving_harness(HOLD)
    harness.state = [math.nan, 0.8]
    assert harness.step()[0] == [1, 0.8]


def test_hold_does_not_unwind_a_wrapped_angle():
    harness = start_driving_harness(HOLD, state={P: {"kind": "angle"}, Q: {"kind": "degrees"}})
    harness.state = [0.9 - math.tau, 360.8]
    assert harness.latch_with_alarm()[0] == approx([0.9, 0.8])


def test_hold_sends_nothing_without_a_command_or_a_reading():
    harness = GateHarness(make_profile(contingency=HOLD))
    assert harness.run(1, [1, 1], channels=()) + harness.shut_down() == []


def test_hold_without_measurements_repeats_the_last_command():
    assert start_driving_harness("hold").latch_with_alarm()[0] == [1, 1]


def test_a_position_command_is_rate_limited_from_where_the_arm_is():
    harness = GateHarness(make_profile(RATE_LIMITED, contingency=HOLD))
    harness.state = [3, 0]
    assert harness.start().step([0, 0]) == [approx([2.8, 0])]


def test_hold_keeps_the_pose_that_the_operator_moved_the_arm_to():
    harness = start_driving_harness(HOLD)
    harness.latch_with_alarm()
    harness.state = [2, 2]
    harness.step(operator=[2.1, 2.1])
    assert harness.run(0.2)[-1] == [2, 2]


def test_hold_leaves_a_rate_limited_joint_at_its_measured_position():
    harness = start_driving_harness(HOLD, {A: {"max_rate": 1}, B: {}}, seconds=1.1)
    assert [sent[0] for sent in harness.latch_with_alarm()] == approx([0.9, 0.9])


def test_hold_reports_an_untrusted_reading_until_it_ends():
    harness = start_driving_harness(HOLD)
    harness.latch_with_alarm(P)
    assert harness.notices[-1].detail == f"`hold` does without {P}, which can't be trusted"
    harness.reset()
    harness.run(TRANSIENT_EVENT_SECONDS + 0.1, [1, 1])
    assert harness.active_events == []


def test_hold_stops_an_arm_short_of_its_command_after_an_earlier_jump_in_its_reading():
    harness = start_arm_harness()
    for state in [1, 1], [1.7, 1], [1, 1]:
        harness.state = state
        harness.step([1, 1])
    harness.step([1.5, 1])
    harness.state = [1.1, 1]
    harness.run(0.8, [1.5, 1])
    assert harness.latch_with_alarm()[0] == approx([1.1, 1])


def test_hold_keeps_the_last_command_after_a_gate_stall():
    harness = start_arm_harness()
    harness.step([1, 1])
    harness.step([1.05, 1])
    harness.skip_time(1)
    assert harness.step(channels=())[0] == [1.05, 1]


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(("declared", "duration"), [(None, 0.25), (50, 0.125)])
def test_hold_brakes_along_the_path_and_then_stays(sign, declared, duration):
    harness = start_arm_harness(command={A: {"max_acceleration": declared}, B: {}})
    velocity = np.array([0.5 * sign, -0.25 * sign])
    start = stream_motion(harness, velocity)
    harness.inject_alarm()
    sent = follow_contingency(harness, 5)
    assert harness.gate.is_braking
    sent += follow_contingency(harness, 15)
    times = np.minimum(PERIOD * np.arange(1, 21), duration)[:, None]
    assert np.array(sent) == approx(start + velocity * (times - times**2 / (2 * duration)))
    assert not harness.gate.is_braking


@pytest.mark.parametrize("channels", [(0, 1), ()])
def test_hold_brakes_from_the_command_if_the_reading_is_faulty_or_lost(channels):
    harness = start_arm_harness()
    start = stream_motion(harness, [0.5, 0])
    harness.state = [start[0] - 0.1, 1]
    sent = harness.latch_with_alarm(P) + harness.run(0.3, channels=channels)
    assert sent[0] == approx([start[0] + 0.0096, 1]) and sent[-1] == approx([start[0] + 0.0625, 1])
    assert np.diff(sent, axis=0).min() > -1e-9


def test_shutdown_waits_until_the_arm_has_stopped():
    harness = start_arm_harness()
    start = stream_motion(harness, [0.5, 0])
    sent = [command[0] for command in harness.shut_down()]
    assert np.diff(sent).min() > -1e-9 and sent[-1] == approx(start[0] + 0.0625)
    assert len(sent) == approx(0.25 / PERIOD, abs=2)


def test_hold_does_not_continue_a_stream_that_has_already_paused():
    harness = start_arm_harness()
    start = stream_motion(harness, [0.5, 0])
    follow_commands(harness, [None] * 3)
    assert harness.latch_with_alarm() == [start] * 2


def test_hold_leaves_an_arm_outside_its_command_limit_where_it_is():
    harness = start_arm_harness((1.5, 1), command={A: {"max": 1.1}, B: {}})
    assert harness.latch_with_alarm() + harness.run(0.1) == [[1.5, 1]] * 7


def test_hold_takes_a_declared_position_to_its_value_within_max_rate():
    hold = {"kind": "hold", "measured": {A: P}, "values": {B: 1.5}}
    harness = start_arm_harness(command={A: {}, B: {"max_rate": 1}}, contingency=hold)
    harness.step([1, 1])
    harness.inject_alarm()
    follow_commands(harness, [None] * 80)
    assert harness.sent[-1] == [1, 1.5]
    assert np.abs(np.diff(harness.sent, axis=0)).max() <= PERIOD + 1e-9


@pytest.mark.parametrize("speed", [0, 0.5])
def test_hold_brakes_across_a_switch(speed):
    harness = start_arm_harness()
    start = stream_motion(harness, [speed, 0])
    start[0] += speed * PERIOD
    harness.state = start[:]
    harness.gate.handle_state([0, 1], start, *harness.times)
    harness.gate.handle_command(start, *harness.times)
    envelope = make_envelope(make_position_channel(0), make_position_channel(1))
    harness.gate = harness.gate.create_successor(
        make_model(make_profile(contingency=HOLD), envelope), None, None
    )
    sent = [command[0] for command in harness.run(0.3, channels=(), monitor=False)]
    assert np.diff(sent).min() > -1e-9 and sent[0] == approx(start[0])
    assert sent[-1] == approx(start[0] + speed**2 / 4)
    assert Event.EXCEPTION not in harness.active_events


def sag_joint(harness, measured_speed=-1.0):
    """Lower the first joint by 0.2 rad in 0.2 s, with its velocity channel at `measured_speed`."""
    harness.state[2] = measured_speed
    harness.move_state([harness.state[0] - 0.2, *harness.state[1:]], 10, [1, 1])
    harness.state[2] = 0.0


def start_latched_arm(*faulty_channels, origin="unknown"):
    """Return a harness that holds an instrumented arm at (1, 1), after an alarm."""
    harness = InstrumentedArmHarness()
    harness.run(0.6, [1, 1])
    harness.latch_with_alarm(*faulty_channels, origin=origin)
    return harness


@pytest.mark.parametrize("measured_speed", [-1, -0.8])
def test_pose_after_a_sag_becomes_the_target_after_half_a_second_at_rest(measured_speed):
    harness = start_latched_arm(InstrumentedArmHarness.NAMES[0])
    sag_joint(harness, measured_speed)
    assert harness.run(0.46, [1, 1]) == []
    harness.run(0.06, [1, 1])
    assert harness.run(0.1, [1, 1]) == match_commands(*[[0.8, 1]] * 5)
    harness.run(0.5, [1, 1])
    sag_joint(harness)
    assert harness.run(0.6, [1, 1])[-1] == approx([0.6, 1])


@pytest.mark.parametrize(
    ("measured_speed", "origin"), [(0, "unknown"), (-0.7, "unknown"), (-1, "sensory")]
)
def test_displacement_that_may_be_a_sensor_fault_never_becomes_the_target(measured_speed, origin):
    harness = start_latched_arm(InstrumentedArmHarness.NAMES[0], origin=origin)
    sag_joint(harness, measured_speed)
    assert harness.run(0.7, [1, 1]) == [] and harness.gate.applied_command == [1, 1]


def test_compliant_arm_that_sags_on_after_a_new_target_is_not_followed_again():
    harness = start_latched_arm()
    sag_joint(harness)
    assert harness.run(0.54, [1, 1])[-1] == approx([0.8, 1])
    sag_joint(harness)
    assert harness.run(0.7, [1, 1]) == []


@pytest.mark.parametrize(("measured_speed", "expected"), [(-1, 0.8), (-0.7, 1)])
def test_silent_controllers_arm_adopts_a_faulty_reading_only_if_its_velocity_confirms_it(
    measured_speed, expected
):
    harness = start_latched_arm(InstrumentedArmHarness.NAMES[0])
    sag_joint(harness, measured_speed)
    harness.run(0.3)
    assert harness.gate.applied_command == approx([expected, 1])


def test_hold_names_the_reading_that_it_lacks_before_the_first_command():
    harness = GateHarness(make_profile(contingency=HOLD))
    harness.state = [1, 1]
    assert harness.step([1, 1], channels=(0,)) == []
    assert harness.notices[-1].detail == f"`hold` does without {Q}, which can't be trusted"


@pytest.mark.parametrize(("speed", "value"), [(0, 1.1), (0.5, 1)])
def test_shutdown_waits_for_both_the_joints_and_the_declared_values(speed, value):
    harness = start_arm_harness(
        contingency={"kind": "hold", "measured": {A: P}, "values": {B: value}}
    )
    start = stream_motion(harness, [speed, 0])
    sent = harness.shut_down()
    assert sent[-1] == approx([start[0] + speed**2 / 4, value]) and len(sent) < 40
    assert np.abs(np.diff(sent, 2, axis=0)).max() <= 1.001 * FIRST_STEP


def test_resume_from_hold_with_declared_values_starts_at_rest():
    harness = start_arm_harness(contingency={"kind": "hold", "measured": {A: P}, "values": {B: 1}})
    harness.step([1, 1])
    harness.latch_with_alarm()
    harness.reset()
    assert harness.run(0.04, [2, 1]) == match_commands([1, 1], [1 + FIRST_STEP, 1])


def test_hold_sends_a_declared_value_at_once_to_a_channel_that_is_no_joint():
    harness = start_arm_harness(
        channel_models=[make_position_channel(0), CommandChannelModel()],
        contingency={"kind": "hold", "measured": {A: P}, "values": {B: 0.25}},
    )
    harness.step([1, 3])
    assert harness.latch_with_alarm() == [[1, 0.25]] * 2


def test_a_declared_joint_does_not_keep_the_others_from_their_new_target():
    measured = InstrumentedArmHarness.NAMES[1]
    harness = InstrumentedArmHarness(measured={B: measured}, values={A: 1})
    harness.run(0.6, [1, 1])
    harness.latch_with_alarm()
    harness.state[3] = -1.0
    harness.move_state([1, 0.8, *harness.state[2:]], 10, [1, 1])
    harness.state[3] = 0.0
    assert harness.run(0.6, [1, 1])[-1] == approx([1, 0.8])


def test_a_new_target_restarts_the_commanded_path():
    harness = start_latched_arm()
    sag_joint(harness)
    harness.run(0.46, [1, 1])
    while not harness.step([1, 1]):
        assert harness.steady_time < 52
    assert harness.gate._arbiter.arm.joints[0].reached == approx(0.8)


def test_a_stop_reports_its_velocity_from_the_first_command_on():
    harness = start_arm_harness()
    stream_motion(harness, [0.5, 0])
    harness.gate.report_event(Event.GATE_STALLED, "", *harness.times)
    assert harness.gate._arbiter.history.get_motion().velocity == approx([0.46, 0])


def test_declared_values_are_sent_although_the_arm_is_displaced():
    harness = start_arm_harness(
        channel_models=[make_position_channel(0), CommandChannelModel()],
        contingency={"kind": "hold", "measured": {A: P}, "values": {B: 0.25}},
    )
    harness.step([1, 3])
    harness.move_state([0.5, 1], 8, [1, 3])
    assert harness.latch_with_alarm()[0][1] == 0.25


def test_declared_values_are_sent_with_the_measured_pose_before_the_first_command():
    harness = start_arm_harness(contingency={"kind": "hold", "measured": {A: P}, "values": {B: 1}})
    assert harness.latch_with_alarm()[0] == [1, 1]
    assert Event.EXCEPTION not in harness.active_events


def test_a_fast_command_topic_gets_its_own_rate_only_while_the_arm_brakes():
    harness = start_arm_harness(command_topic={"rate": 100})
    stream_motion(harness, [0.5, 0])
    harness.inject_alarm()
    follow_commands(harness, [None])
    assert len(follow_commands(harness, [None] * 5)) >= 10
    follow_commands(harness, [None] * 30)
    assert len(follow_commands(harness, [None] * 5)) == 5


def test_the_first_braking_command_has_the_declared_value_of_a_channel_that_is_no_joint():
    harness = start_arm_harness(
        channel_models=[make_position_channel(0), CommandChannelModel()],
        contingency={"kind": "hold", "measured": {A: P}, "values": {B: 0.25}},
    )
    stream_motion(harness, [0.5, 0])
    harness.inject_alarm()
    assert follow_contingency(harness, 1)[0][1] == 0.25 and harness.gate.is_braking
