"""Which source commands the robot while the controller is blocked, and at a shutdown."""

import math

import pytest
from pytest import approx
from support.gate import (
    HOLD,
    PERIOD,
    STOP,
    A,
    B,
    GateHarness,
    P,
    Q,
    make_profile,
    start_driving_harness,
)

from ood_monitor.guard.codecs.base import ListCodec
from ood_monitor.guard.contingencies import Contingency
from ood_monitor.guard.events import Event

DAMP = {"kind": "damp", "measured": {A: P, B: Q}, "gain": 2}
CONSTANT = {"kind": "constant", "values": {A: 3, B: 4}}
BACKUP = {"kind": "backup", "topic": "/backup", "timeout": 0.1, "last_resort": CONSTANT}
RANGE_LIMITED = {A: {"min": -5, "max": 5}, B: {}}
RATE_LIMITED = {A: {"max_rate": 10}, B: {}}


def test_latch_sends_a_stop_although_an_earlier_burst_has_ended():
    harness = start_driving_harness("stop")
    harness.run(2)
    assert harness.latch_with_alarm()[0] == STOP


def test_a_backup_drives_only_when_needed_and_takes_over_at_once():
    harness = start_driving_harness(BACKUP)
    first, second = [2, 2], [2.5, 2.5]
    assert harness.step([1, 1], backup=first) == [[1, 1]]
    (sent,) = harness.latch_with_alarm()
    assert sent is first
    assert harness.step([1, 1], backup=second) == [second]


def test_a_backup_is_limited_and_times_out_to_its_last_resort():
    harness = start_driving_harness(BACKUP, RANGE_LIMITED)
    assert harness.latch_with_alarm()[0] == [3, 4]
    assert harness.step(backup=[9, 9])[-1] == [5, 9]
    assert harness.run(0.06) == []
    assert harness.run(0.06)[0] == [3, 4]
    assert "/backup" in str(harness.notices[-1])


def test_invalid_backup_command_engages_the_last_resort():
    harness = start_driving_harness(BACKUP)
    harness.latch_with_alarm()
    harness.step(backup=[2, 2])
    assert harness.step(backup=[math.nan, 2])[0] == [3, 4]
    assert Event.BACKUP_INVALID in harness.active_events


@pytest.mark.parametrize("mode", ["waiting", "active", "latched"])
def test_the_operator_drives_within_limits_in_every_mode(mode):
    harness = GateHarness(make_profile(RANGE_LIMITED, operator={"topic": "/joy", "timeout": 0.1}))
    if mode != "waiting":
        harness.start()
    if mode == "latched":
        harness.latch_with_alarm()
        harness.run(1)
    channels = (0, 1) if mode == "active" else ()
    assert harness.run(1, [1, 1], operator=[9, 2], channels=channels) == [[5, 2]] * 50
    assert harness.gate.mode == mode
    assert harness.run(0.12, channels=channels)[0] == STOP


def test_invalid_operator_command_ends_the_operators_control():
    harness = start_driving_harness("stop")
    harness.step(operator=[2, 2])
    assert harness.step(operator=[2])[0] == STOP
    assert harness.active_events == [Event.OPERATOR_INVALID]


def test_undeclared_operator_and_backup_commands_are_ignored():
    assert GateHarness().start().step(operator=[1, 1], backup=[1, 1]) == []


@pytest.mark.parametrize(
    ("contingency", "last"),
    [("stop", STOP), (HOLD, [0.9, 0.8]), (DAMP, STOP), (CONSTANT, [3, 4]), (BACKUP, [3, 4])],
)
def test_shutdown_leaves_a_command_that_is_safe_to_keep(contingency, last):
    harness = start_driving_harness(contingency, RATE_LIMITED)
    harness.step([1, 1], operator=[1, 1], backup=[1, 1])
    assert harness.shut_down()[-1] == last
    assert harness.gate.mode == "active"
    assert [1, 1] not in harness.step([1, 1], operator=[1, 1], backup=[1, 1])


def test_shutdown_shortens_a_long_ramp_and_times_out_on_a_distant_constant():
    sent = start_driving_harness({"kind": "stop", "ramp": 10}).shut_down()
    assert sent[-1] == STOP
    assert len(sent) == approx(1.5 / PERIOD, abs=2) and sent.index(STOP) == approx(
        1 / PERIOD, abs=1
    )
    far = {"kind": "constant", "values": {A: 30, B: 0}}
    assert start_driving_harness(far, RATE_LIMITED, seconds=3).shut_down()[-1][0] == approx(
        21, abs=0.5
    )


def test_shutdown_sends_a_burst_of_stops_to_a_robot_that_was_never_commanded():
    sent = GateHarness().shut_down()
    assert 25 <= len(sent) <= 26 and sent == [STOP] * len(sent)


def test_contingency_without_a_command_method_cannot_be_created():
    with pytest.raises(TypeError, match="_compute_command"):
        Contingency(None, None)


def test_exception_in_the_operators_command_does_not_delay_the_contingency():
    profile = make_profile(RANGE_LIMITED, operator={"topic": "/joy"})
    codec = ListCodec(profile)
    harness = GateHarness(profile, codec=codec).start()
    harness.step(operator=[1, 1])
    codec.rewrite_message = None
    assert harness.step(operator=[9, 9])[0] == STOP
    assert harness.cause.startswith("exception in the gate")


def test_a_slow_robots_contingency_streams_at_20_hz():
    profile = make_profile(RATE_LIMITED, contingency=CONSTANT).model_copy(update={"rate": 10})
    harness = GateHarness(profile).start()
    assert harness.latch_with_alarm() + harness.run(0.2) == [[3, 4]] * 5


def test_after_a_stall_a_constant_is_not_approached_from_the_old_command():
    harness = start_driving_harness(CONSTANT, RATE_LIMITED)
    harness.skip_time(1)
    assert harness.step(channels=())[0] == [3, 4]
