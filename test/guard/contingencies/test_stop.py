"""The `stop` contingency: its ramp, and its burst of zeros."""

import math
from unittest import mock

import pytest
from pytest import approx
from support.gate import (
    PERIOD,
    STOP,
    TIMEOUT,
    A,
    B,
    CeilingVeto,
    GateHarness,
    P,
    Q,
    make_envelope,
    make_model,
    make_position_channel,
    make_profile,
    make_velocity_channel,
    match_commands,
    start_base_harness,
    start_driving_harness,
)

from ood_monitor.veto import StopOverrun, VetoResult


def test_stop_is_a_bounded_burst_although_the_controller_keeps_sending():
    harness = start_driving_harness("stop")
    sent = harness.latch_with_alarm() + harness.run(5, [1, 1])
    assert 25 <= len(sent) <= 26 and sent == [STOP] * len(sent)


def test_ramp_falls_linearly_to_a_burst_of_zeros():
    harness = start_driving_harness({"kind": "stop", "ramp": 0.4})
    speeds = [command[0] for command in harness.latch_with_alarm() + harness.run(3, channels=())]
    assert speeds[:21] == approx([1 - step / 20 for step in range(21)])
    assert 45 <= len(speeds) <= 47 and set(speeds[21:]) == {0}


def test_ramp_has_its_declared_duration_and_a_discrete_command_has_none():
    ramp = {"kind": "stop", "ramp": 2}
    assert start_driving_harness(ramp).latch_with_alarm()[1] == approx([0.99, 0.99])
    assert start_driving_harness(ramp, {A: {"values": [0, 1]}, B: {}}).latch_with_alarm()[0] == STOP


@pytest.mark.parametrize(
    ("contingency", "first_speed"),
    [({"kind": "stop", "ramp": 2}, 1), ({"kind": "constant", "values": {A: 0, B: 0}}, 0)],
)
@pytest.mark.parametrize("is_latched", [False, True])
def test_no_ramp_starts_from_the_speed_before_a_gate_stall(contingency, first_speed, is_latched):
    harness = start_base_harness(command={A: {"max_rate": 5}, B: {}}, contingency=contingency)
    harness.run(0.3, [1, 0])
    if is_latched:
        assert harness.latch_with_alarm()[0][0] == first_speed
    harness.skip_time(0.41)
    assert {tuple(sent) for sent in harness.run(0.06)} == {(0, 0)}


@pytest.mark.parametrize(("feedback_index", "first_speed"), [(0, 1), (None, 0)])
def test_ramp_follows_a_short_stall_only_if_the_speed_is_measured(feedback_index, first_speed):
    channel_models = make_velocity_channel(feedback_index=feedback_index), make_velocity_channel()
    harness = start_base_harness(*channel_models, contingency={"kind": "stop", "ramp": 2})
    harness.skip_time(1)
    harness.step()
    harness.reset()
    harness.move_state([1, 0], 15, [1, 0])
    harness.skip_time(0.39)
    assert harness.step()[0] == [first_speed, 0] and harness.gate.mode == "latched"


RAMP = {"kind": "stop", "ramp": 1}
SIGNS = pytest.mark.parametrize("sign", [-1, 1])


def make_measured_channels():
    """Return the models of two velocity commands that the state measures."""
    return [make_velocity_channel(feedback_index=index, max_lead=0.125) for index in (0, 1)]


def start_moving_base(command=(1, 0), channel_models=None, **options):
    """Return a harness for a base with a ramp of 1 s, which moves as `command` says."""
    profile = make_profile(contingency=RAMP, state=options.pop("state", None))
    harness = GateHarness(
        profile,
        envelope=make_envelope(*channel_models or make_measured_channels(), step=(9, 9)),
        **options,
    )
    harness.state = list(command)
    assert harness.start().run(0.3, list(command))[-1] == list(command)
    return harness


@SIGNS
def test_ramp_never_exceeds_the_measured_speed_and_never_rises(sign):
    harness = start_moving_base([sign, 0.5])
    harness.state = [0.6 * sign, 0.9]
    assert harness.latch_with_alarm() == match_commands([0.6 * sign, 0.5], [0.6 * sign, 0.49])
    harness.state[0] = sign
    assert harness.step() == match_commands([0.6 * sign, 0.48])
    assert harness.run(0.4)[-1] == approx([0.56 * sign, 0.28])


@SIGNS
@pytest.mark.parametrize("measured_speed", [0, -0.5])
def test_ramp_does_not_drive_a_base_that_is_stopped_or_reversing(sign, measured_speed):
    harness = start_moving_base([sign, 0])
    harness.state[0] = sign * measured_speed
    assert repr(harness.latch_with_alarm()) == repr([STOP] * 2)


def test_ramp_ignores_a_speed_reading_that_has_timed_out():
    harness = start_moving_base()
    harness.state[0] = 0.25
    harness.step([1, 0])
    sent = harness.run(TIMEOUT + PERIOD, [1, 0], channels=())
    assert harness.gate.mode == "latched" and sent[-1] == approx([1, 0], abs=0.05)


@SIGNS
@pytest.mark.parametrize(
    ("measured", "expected"),
    [
        ([0.81, 0.375], [0.81, 0.375]),
        ([2, 0.5], [1, 0.5]),
        ([0.79, 0.5], STOP),
        ([1, 0.37], STOP),
        ([-1, 0.5], STOP),
    ],
)
def test_ramp_follows_silence_only_if_the_driver_has_not_begun_to_stop(sign, measured, expected):
    harness = start_moving_base([sign, 0.5 * sign])
    harness.state = [sign * value for value in measured]
    assert harness.run(TIMEOUT + PERIOD)[0] == approx([sign * value for value in expected])


def test_steering_angle_ramps_to_zero_whatever_its_reading():
    steering = make_position_channel(1, max_lead=9, tolerance=9)
    harness = start_moving_base([1, 0.5], [make_measured_channels()[0], steering])
    harness.state[1] = 0
    assert harness.run(TIMEOUT + 2 * PERIOD)[:2] == match_commands([1, 0.5], [0.98, 0.49])


def test_veto_lowers_the_ramp_and_never_raises_or_reverses_it():
    veto = CeilingVeto()
    harness = start_moving_base([1, -0.5], veto=veto)
    harness.latch_with_alarm()
    veto.ceiling = 0.5
    assert harness.step() == match_commands([0.5, -0.48])
    veto.filter = mock.Mock(return_value=VetoResult([9, 9], -1, True, True))
    assert harness.step() == match_commands([0.5, 0])
    veto.filter.assert_called_once_with(
        *match_commands([0.5, -0.47], [0, -0.47], [0.5, 0], [0.5, -0.48])
    )


@pytest.mark.parametrize("ceiling", [-1, None, math.nan])
def test_ramp_ends_at_once_if_the_veto_finds_no_safe_command_or_fails(ceiling):
    veto = CeilingVeto()
    harness = start_moving_base([1, 0.5], veto=veto)
    harness.latch_with_alarm()
    veto.ceiling = ceiling
    assert harness.run(0.06) == [STOP] * 3


@pytest.mark.parametrize("violation", ["crossed", "ahead"])
def test_limit_violation_ends_the_ramp_at_once(violation):
    veto = CeilingVeto()
    harness = start_moving_base(veto=veto, state={P: {}, Q: {"max": 0.5}})
    harness.latch_with_alarm()
    if violation == "crossed":
        harness.state[1] = 0.6
    else:
        veto.overrun = StopOverrun("it overran", (Q,), near=True)
    assert harness.step() == [STOP] * 2
    assert harness.run(0.1) == [STOP] * 5


def test_ramp_continues_across_a_switch():
    harness = start_moving_base()
    model = make_model(make_profile(contingency=RAMP), make_envelope(*make_measured_channels()))
    harness.gate = harness.gate.create_successor(model, None, None)
    assert harness.run(0.04, monitor=False) == match_commands([1, 0], [0.98, 0], [0.96, 0])


def test_faulty_speed_sensor_is_no_evidence_that_the_base_still_moves():
    harness = start_moving_base()
    harness.run(0.16)
    assert harness.latch_with_alarm(P, origin="sensory") == [STOP] * 2


@pytest.mark.parametrize(
    ("pause_seconds", "measured_speed", "expected"),
    [(0.1, 0.5, 0.6), (0.1, -0.5, 0.1), (0.1, 0.9, 1), (0, 0.5, 1)],
)
def test_base_that_lost_speed_in_a_pause_accelerates_from_its_measured_speed(
    pause_seconds, measured_speed, expected
):
    harness = start_moving_base()
    harness.state[0] = measured_speed
    harness.run(pause_seconds)
    assert harness.step([1, 0]) == match_commands([expected, 0])


@pytest.mark.parametrize(
    ("message_type", "pause_seconds", "speed"),
    [("geometry_msgs/Twist", 0.44, 1), ("geometry_msgs/Twist", 0.46, 0), (None, 0.46, 1)],
)
def test_twist_gets_no_ramp_after_a_pause_as_long_as_a_drivers_timeout(
    message_type, pause_seconds, speed
):
    profile = make_profile(command_topic={"type": message_type, "timeout": 5}, contingency=RAMP)
    harness = GateHarness(profile, envelope=make_envelope(*make_measured_channels(), step=(9, 9)))
    harness.state = [1, 0]
    harness.start().run(0.3, [1, 0])
    harness.run(pause_seconds - PERIOD)
    assert harness.latch_with_alarm()[0] == [speed, 0]
