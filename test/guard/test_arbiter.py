"""Requested commands: limits, the veto and silence."""

import math

import numpy as np
import pytest
from pytest import approx
from support.gate import (
    HOLD,
    PERIOD,
    STOP,
    TIMEOUT,
    A,
    B,
    CeilingVeto,
    GateHarness,
    follow_commands,
    make_envelope,
    make_position_channel,
    make_profile,
    make_velocity_channel,
    start_arm_harness,
)

from ood_monitor.guard.codecs.base import ListCodec, Request
from ood_monitor.guard.events import TRANSIENT_EVENT_SECONDS, Event
from ood_monitor.guard.notices import STARTUP_GRACE_SECONDS
from ood_monitor.veto import StopOverrun

RATE_LIMITED = {A: {"max_rate": 1}, B: {}}


def test_a_command_beyond_a_limit_is_clamped_and_reported():
    harness = GateHarness(make_profile({A: {"min": -1, "max": 1}, B: {}})).start()
    assert harness.step([3, 7]) == [[1, 7]]
    assert str(harness.notices[0]) == f"command limited: {A} from 3 to 1"
    assert harness.gate.get_status().counts == {
        "passed": 0,
        "limited": 1,
        "vetoed": 0,
        "blocked": 0,
    }


def test_samples_carry_the_applied_command_beside_the_requested_one():
    harness = GateHarness(make_profile({A: {"max": 1}, B: {}})).start()
    harness.run(2 * PERIOD, [3, 7])
    sample = harness.samples[-1]
    assert (sample.requested.tolist(), sample.applied.tolist()) == ([[3, 7]], [[1, 7]])
    assert sample.intervened[0]


@pytest.mark.parametrize("preceding_event", ["nothing", "silence", "reset", "operator"])
def test_rate_limit_allows_one_period_of_change_after_an_interruption(preceding_event):
    harness = GateHarness(make_profile(RATE_LIMITED, operator={"topic": "/joy"})).start()
    if preceding_event != "nothing":
        harness.run(1, [1, 0])
    if preceding_event == "reset":
        harness.latch_with_alarm()
    if preceding_event == "operator":
        harness.step(operator=[0, 0])
    harness.run(3)
    if preceding_event == "reset":
        harness.reset()
    assert harness.step([1, 0]) == [approx([PERIOD, 0])]


def test_burst_of_commands_does_not_exceed_the_rate_limit():
    harness = GateHarness(make_profile(RATE_LIMITED)).start()
    for _ in range(100):
        harness.gate.handle_command([1, 0], *harness.times)
    assert harness.sent[-1] == approx([PERIOD, 0])


def test_stop_from_any_source_is_exempt_from_rate_limits():
    for stop in (lambda harness: harness.step([0, 0]), GateHarness.latch_with_alarm):
        harness = GateHarness(make_profile(RATE_LIMITED)).start()
        assert harness.run(1.1, [1, 0])[-1] == [1, 0]
        assert stop(harness)[0] == STOP


def test_rate_limited_change_is_completed_without_a_new_request():
    harness = GateHarness(make_profile(RATE_LIMITED, command_topic={"timeout": 5})).start()
    sent = harness.step([0.1, 0]) + harness.run(1)
    assert sent[-1] == [0.1, 0]
    assert 4 <= len(sent) <= 6


def test_a_slow_controller_within_its_rate_limit_passes_unchanged():
    harness = GateHarness(make_profile(RATE_LIMITED, command_topic={"rate": 10})).start()
    commands = [[0.09 * step, 1] for step in range(10)]
    for command in commands:
        harness.step(command)
        harness.run(4 * PERIOD)
    assert harness.sent == commands


def test_a_silent_controller_gets_a_bounded_stop_and_no_latch():
    harness = GateHarness().start()
    harness.step([1, 1])
    assert harness.run(TIMEOUT - 2 * PERIOD) == []
    assert harness.run(2 * PERIOD)[0] == STOP
    assert harness.active_events == [Event.CONTROLLER_SILENT]
    assert 20 < len(harness.run(1)) < 30
    assert harness.run(10) == []
    assert harness.step([1, 1]) == [[1, 1]]
    assert (harness.modes, harness.active_events) == (["waiting", "active"], [])


@pytest.mark.parametrize("kind", [None, "geometry_msgs/msg/Twist"])
def test_stopping_a_silent_base_is_no_intervention(kind):
    harness = GateHarness(make_profile(command_topic={"type": kind})).start()
    harness.step([1, 1])
    harness.run(2)
    assert harness.samples[-1].applied.tolist() == [STOP]
    assert harness.samples[-1].intervened[0] == (kind is None)


def test_keyboard_teleoperation_is_not_interrupted():
    harness = GateHarness(make_profile(command_topic={"rate": 0.7, "timeout": 5})).start()
    for _ in range(4):
        assert harness.step([1, 1]) + harness.run(1.4) == [[1, 1]]


def test_controller_that_never_publishes_is_reported_and_no_command_is_sent():
    harness = GateHarness().start()
    assert harness.run(4) == []
    assert A in str(harness.notices[0])


def test_request_from_before_a_reset_is_not_sent_after_it():
    harness = GateHarness(make_profile(command_topic={"timeout": 60})).start()
    harness.step([1, 1])
    harness.latch_with_alarm()
    harness.step([1, 1])
    harness.reset()
    assert [1, 1] not in harness.run(1)


def test_each_veto_is_reported_with_requested_applied_and_margin():
    harness = GateHarness(veto=CeilingVeto()).start()
    assert harness.step([3, 2]) + harness.step([0.5, 2]) == [[1, 2], [0.5, 2]]
    assert harness.vetoes == [([3, 2], [1, 2], -2)]


def test_stop_overrun_warns_and_latches_only_near_a_limit_and_a_reset_clears_it():
    veto = CeilingVeto()
    harness = GateHarness(veto=veto).start()
    veto.overrun = StopOverrun("it overran", ("x",), near=False)
    assert harness.step([0.5, 2]) == [[0.5, 2]]
    assert harness.gate.active_events[Event.STOPS_WORSE][1:4] == (
        "it overran",
        TRANSIENT_EVENT_SECONDS,
        ("x",),
    )
    veto.overrun = veto.overrun._replace(near=True)
    assert harness.step([0.5, 2])[-1] == STOP and harness.cause == "limit ahead: x: it overran"
    harness.reset()
    assert harness.step([0.5, 2])[-1] == [0.5, 2]


def test_the_veto_sees_the_limited_command_and_cannot_leave_the_limits():
    veto = CeilingVeto()
    harness = GateHarness(make_profile({A: {"min": 0, "max": 2}, B: {}}), veto).start()
    harness.step([9, 0])
    assert veto.margin == -1
    veto.filter = lambda *_: (np.array([-5.0, 0]), -1, True, True)
    assert harness.step([1, 0]) == [[0, 0]]
    veto.filter = lambda *_: ([np.nan, 0], -1, True, True)
    assert harness.step([1, 0])[0] == STOP
    assert harness.gate.mode == "latched"


def test_without_a_safe_command_the_best_one_is_sent_and_reported():
    veto = CeilingVeto()
    harness = GateHarness(make_profile(RATE_LIMITED), veto).start()
    harness.run(1.1, [1, 0])
    veto.ceiling = -1
    assert harness.step([0, 0]) == [approx([1 - PERIOD, 0])]
    assert Event.NO_SAFE_COMMAND in harness.active_events


def test_applied_command_is_checked_again_at_each_sample():
    veto = CeilingVeto()
    harness = GateHarness(veto=veto).start()
    assert harness.step([0.8, 0]) + harness.run(2 * PERIOD) == [[0.8, 0]]
    veto.ceiling = 0.5
    assert harness.run(2 * PERIOD) == [[0.5, 0]]
    veto.ceiling = 1
    assert harness.run(2 * PERIOD) == [[0.8, 0]]


@pytest.mark.parametrize(
    ("response", "mode"), [("warn", "active"), ("cautious", "cautious"), ("latch", "latched")]
)
def test_sustained_vetoing_is_an_event(response, mode):
    harness = GateHarness(
        make_profile(sustained_veto={"response": response}), CeilingVeto()
    ).start()
    for _ in range(100):
        harness.step([2, 0])
        harness.run(2 * PERIOD, [0, 0])
    assert harness.active_events == []
    harness.run(2, [2, 0])
    assert (harness.gate.mode, harness.active_events) == (mode, [Event.SUSTAINED_VETO])
    harness.run(8, [0, 0])
    assert harness.gate.mode == ("latched" if response == "latch" else "active")


@pytest.mark.parametrize("contingency", [None, "stop"])
def test_shadow_decides_and_reports_but_sends_and_calls_nothing(contingency):
    profile = make_profile(contingency=contingency, operator={"topic": "/joy"})
    harness = GateHarness(profile, CeilingVeto(), shadow=True).start()
    harness.step([3, 0], operator=[1, 1], backup=[1, 1])
    assert harness.vetoes == [([3, 0], [1, 0], -2)]
    harness.latch_with_alarm()
    harness.run(0.1, [4, 4])
    assert harness.samples[-1].applied.tolist() == [[4, 4]]
    assert not any(sample.intervened[0] for sample in harness.samples)
    assert harness.gate.shutdown(*harness.times)
    assert (harness.sent, harness.side_call_count, harness.gate.is_blocking) == ([], 0, False)


def test_in_shadow_the_applied_command_is_always_the_request():
    harness = GateHarness(make_profile({A: {"max": 1}, B: {}}), shadow=True)
    harness.step([3, 3], monitor=False)
    assert (harness.gate.mode, harness.gate.applied_command, harness.gate.decision) == (
        "waiting",
        [3, 3],
        None,
    )
    harness.step([4, 4])
    assert harness.samples[-1].applied.tolist() == [[3, 3]]
    assert (harness.gate.applied_command, harness.gate.decision.command) == ([4, 4], [1, 4])


def test_in_shadow_an_approach_ends_after_one_command():
    harness = GateHarness(
        envelope=make_envelope(make_velocity_channel(), make_velocity_channel()), shadow=True
    )
    harness.step([0, 0], monitor=False)
    harness.step([1, 0])
    assert harness.gate.decision.command == approx([0.1, 0])
    harness.step([2, 0])
    assert harness.gate.decision == ([2, 0], False, False, True, math.inf)


def test_in_shadow_samples_show_a_silent_base_as_stopped():
    harness = GateHarness(
        make_profile(command_topic={"type": "geometry_msgs/Twist"}), shadow=True
    ).start()
    harness.step([1, 1])
    harness.run(TIMEOUT + PERIOD)
    assert [sample.applied.tolist() for sample in (harness.samples[2], harness.samples[-1])] == [
        [[1, 1]],
        [STOP],
    ]


def test_silence_is_recorded_as_a_requested_stop_during_the_ramp():
    ramp, twist = {"kind": "stop", "ramp": 1}, {"type": "geometry_msgs/Twist"}
    channel_models = [make_velocity_channel(feedback_index=index, max_lead=1) for index in (0, 1)]
    profile = make_profile(command_topic=twist, contingency=ramp)
    harness = GateHarness(profile, envelope=make_envelope(*channel_models))
    harness.state = [1, 1]
    harness.start()
    harness.step([1, 1])
    harness.run(0.3)
    assert harness.samples[-1].intervened[0] and harness.samples[-1].requested.tolist() == [STOP]
    assert list(map(str, harness.notices)) == [
        f"controller silent: {A}, {B}: no command for 0.2 s, so the contingency takes over"
    ]


def test_operator_driving_is_active_until_the_operators_timeout():
    backup = {"kind": "backup", "topic": "/backup", "last_resort": "stop"}
    harness = GateHarness(
        make_profile(contingency=backup, operator={"topic": "/joy", "timeout": 0.1})
    )
    harness.start().step(backup=[1, 1])
    assert harness.active_events == []
    harness.step(operator=[1, 1])
    harness.run(0.06, backup=[1, 1])
    assert list(map(str, harness.notices)) == ["operator driving: /joy"]
    assert harness.active_events == [Event.OPERATOR_DRIVING]
    harness.run(0.04, backup=[1, 1])
    assert harness.active_events == []


def test_missing_or_invalid_backup_command_raises_a_transient_event():
    backup = {"kind": "backup", "topic": "/backup", "last_resort": "stop"}
    harness = GateHarness(make_profile(contingency=backup)).start()
    harness.latch_with_alarm()
    harness.step(backup=[1])
    assert list(map(str, harness.notices[1:])) == [
        "last resort: no usable command on /backup: `stop` drives",
        "backup command invalid: it has 1 values, not 2",
    ]
    harness.run(0.6 + TRANSIENT_EVENT_SECONDS)
    assert not {Event.LAST_RESORT, Event.BACKUP_INVALID} & {*harness.active_events}


def test_silence_is_reported_with_its_duration_and_the_timeout():
    harness = GateHarness().start()
    harness.step([1, 1])
    harness.run(2 * TIMEOUT)
    record = harness.gate.active_events[Event.CONTROLLER_SILENT]
    assert record.expected == (TIMEOUT, TIMEOUT)
    assert len(record.measured) == 2 and TIMEOUT < record.measured[0] <= TIMEOUT + PERIOD


def test_the_first_command_may_take_the_start_up_grace_period_and_one_timeout():
    harness = GateHarness().start()
    harness.run(STARTUP_GRACE_SECONDS + TIMEOUT - 2 * PERIOD)
    assert harness.active_events == []
    harness.run(2 * PERIOD)
    assert harness.active_events == [Event.CONTROLLER_SILENT]


def test_no_source_is_selected_during_a_shutdown():
    harness = GateHarness(make_profile(operator={"topic": "/joy"})).start()
    harness.step(operator=[1, 1])
    assert set(map(tuple, harness.shut_down())) == {(0, 0)}
    assert [1, 1] not in harness.step(operator=[1, 1])


def test_the_operator_is_not_vetoed():
    harness = GateHarness(make_profile(RATE_LIMITED, operator={"topic": "/joy"}), CeilingVeto(-1))
    assert harness.start().run(0.1, operator=[1, 0])[-1] == approx([0.1, 0])
    assert harness.step(operator=STOP) == [STOP]


def test_the_veto_predicts_overdue_samples_under_the_commands_that_were_sent():
    veto, rolled = CeilingVeto(), []
    veto.roll_forward = rolled.extend
    harness = GateHarness(veto=veto).start()
    harness.step([3, 0])
    harness.run(2 * PERIOD, channels=())
    assert rolled == [[1, 0]] * 3


def test_in_shadow_a_joints_request_is_recorded_with_its_velocity_and_ends_the_blend():
    envelope = make_envelope(make_position_channel(0), make_position_channel(1))
    harness = GateHarness(make_profile(contingency=HOLD), envelope=envelope, shadow=True)
    harness.state = [1, 1]
    follow_commands(harness.start(), [[1 + 0.01 * step, 1] for step in range(40)])
    assert harness.gate._arbiter.history.get_motion().velocity == approx([0.5, 0])
    harness.step([-1, 1])
    assert harness.gate.decision.command == [-1, 1]


def test_a_blend_goes_on_between_the_samples_of_a_slow_state_topic():
    harness = start_arm_harness()
    harness.step([2, 1])
    sent = harness.run(0.1, channels=())
    assert len(sent) >= 2 and (np.diff(sent, axis=0)[:, 0] > 0).all()


def test_an_omitted_wheel_stops_after_the_controllers_timeout():
    codec = ListCodec(make_profile())
    harness = GateHarness(codec=codec).start()
    harness.step([1, 1])
    codec.decode_message = lambda message: Request(message, message[:], absent=(1,))
    for expected in [1, 1], [1, 0]:
        harness.run(0.75 * TIMEOUT, [1, 9])
        assert harness.gate.applied_command == expected
