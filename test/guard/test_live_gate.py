"""The faults of a live process: stalls, queued commands, monitor restarts and graph findings."""

from types import SimpleNamespace
from unittest import mock

import pytest
from support.gate import (
    DIGEST,
    STOP,
    TIMEOUT,
    make_envelope,
    make_model,
    make_position_channel,
    make_profile,
)
from support.live_gate import LiveGateHarness

from ood_monitor.errors import InputError
from ood_monitor.guard.codecs.base import ListCodec
from ood_monitor.guard.commands.selection import Source
from ood_monitor.guard.events import Event, Response
from ood_monitor.guard.live_gate import check_model_usable, get_command_timeouts
from ood_monitor.protocol.heartbeat import GateHeartbeat
from ood_monitor.protocol.verdict import Verdict

REQUEST = [0.5, 0.25]
HEARTBEAT = GateHeartbeat(guarding=True, timeout=2.5)
STALL_SECONDS = 2.25
ALL_SOURCES = {
    "operator": {"topic": "/joy", "timeout": 0.5},
    "contingency": {"kind": "backup", "topic": "/backup", "timeout": 0.125, "last_resort": "stop"},
}


@pytest.mark.parametrize(
    "send_input",
    [
        lambda live_gate: live_gate.check_stall(),
        lambda live_gate: live_gate.handle_state([0, 1], [0, 0], 0.0),
        lambda live_gate: live_gate.handle_command(Source.CONTROLLER, REQUEST, 0.0),
        lambda live_gate: live_gate.handle_goal(SimpleNamespace(trajectory=REQUEST)),
        lambda live_gate: live_gate.handle_tick(),
        lambda live_gate: live_gate.reset(),
        lambda live_gate: live_gate.handle_verdict("monitor", Verdict(DIGEST, 0, 0)),
    ],
    ids=["timer", "state", "command", "goal", "tick", "reset", "verdict"],
)
def test_stall_latches_before_the_next_input_is_processed(send_input):
    harness = LiveGateHarness().start()
    harness.steady_time = 51.0
    harness.live_gate.record_heartbeat(HEARTBEAT)
    harness.queue_delay = STALL_SECONDS
    harness.live_gate.check_stall()
    assert harness.gate.mode == "active"
    harness.queue_delay += 0.001
    send_input(harness.live_gate)
    assert harness.gate.mode == "latched"
    assert harness.cause == "gate stalled: it did not run for 2.2 s or more"
    assert harness.sent[0] == STOP and REQUEST not in harness.sent
    assert harness.gate.get_status().counts["passed"] == 0


def test_each_heartbeat_restarts_the_stall_timeout_and_a_stall_is_reported_once():
    harness = LiveGateHarness().start()
    for queue_delay in 0, 2, 4:
        harness.queue_delay = queue_delay
        harness.live_gate.check_stall()
        harness.live_gate.record_heartbeat(HEARTBEAT)
    assert harness.gate.mode == "active"
    harness.queue_delay = 7
    harness.live_gate.check_stall()
    assert harness.gate.mode == "latched" and harness.reset()[0]
    harness.step()
    harness.live_gate.check_stall()
    assert harness.gate.mode == "active"


@pytest.mark.parametrize(("is_started", "is_guarding"), [(False, True), (True, False)])
def test_stall_is_ignored_while_waiting_or_not_guarding(is_started, is_guarding):
    harness = LiveGateHarness()
    harness.step(monitor=is_started)
    harness.live_gate.record_heartbeat(HEARTBEAT._replace(guarding=is_guarding))
    harness.queue_delay = 100
    harness.live_gate.check_stall()
    assert harness.step(REQUEST) == [REQUEST]
    assert harness.active_events == []


def test_state_reaches_the_gate_with_its_stamp_and_times():
    harness = LiveGateHarness()
    with mock.patch.object(harness.gate, "handle_state") as handle_state:
        harness.live_gate.handle_state([1], [0.5], 7.0)
    handle_state.assert_called_once_with([1], [0.5], *harness.times, 7.0)


@pytest.mark.parametrize(
    ("source", "timeout", "handler_name"),
    [
        (Source.CONTROLLER, TIMEOUT, "handle_command"),
        (Source.OPERATOR, 0.5, "handle_operator_command"),
        (Source.BACKUP, 0.125, "handle_backup_command"),
    ],
)
def test_command_queued_for_its_sources_timeout_is_dropped(source, timeout, handler_name):
    harness = LiveGateHarness(make_profile(**ALL_SOURCES)).start()
    harness.live_gate.gate = gate = mock.Mock(wraps=harness.gate)
    assert harness.live_gate.handle_command(source, REQUEST, timeout) is False
    assert harness.sent == []
    assert harness.live_gate.handle_command(source, REQUEST, timeout - 0.001) is True
    assert gate.method_calls == [(handler_name, (REQUEST, *harness.times), {})]
    assert harness.sent == [REQUEST]


def test_only_configured_sources_have_a_timeout():
    assert get_command_timeouts(make_profile()) == {Source.CONTROLLER: TIMEOUT}
    assert get_command_timeouts(make_profile({}, contingency=None)) == {}


def test_goal_with_multi_dof_points_is_rejected_each_time_without_latching():
    harness, reason = LiveGateHarness().start(), "its multi_dof_trajectory can't be checked"
    goal = SimpleNamespace(trajectory=REQUEST, multi_dof_trajectory=SimpleNamespace(points=[1]))
    assert [harness.live_gate.handle_goal(goal) for _ in range(2)] == [reason] * 2
    assert harness.notices == [(Event.GOAL_REJECTED, reason, Response.WARN)] * 2
    goal.multi_dof_trajectory.points.clear()
    assert harness.live_gate.handle_goal(goal) == ""
    assert harness.gate.get_status().counts["passed"] == 1


def test_verdict_from_a_restarted_monitor_latches_once():
    harness = LiveGateHarness()

    def send_verdict_from(monitor_id):
        harness.step(monitor=False)
        harness.live_gate.handle_verdict(monitor_id, Verdict(DIGEST, *harness.unanswered.pop()))
        return harness.gate.mode

    assert [send_verdict_from(name) for name in ("old", "old", "new")] == [
        "active",
        "active",
        "latched",
    ]
    assert harness.cause == "verdict late: the monitor was restarted"
    assert harness.reset()[0]
    assert send_verdict_from("new") == "active"


def test_graph_finding_is_raised_only_when_two_consecutive_scans_have_it():
    harness = LiveGateHarness().start()
    for description in "unnamed", "", "unnamed":
        harness.live_gate.handle_graph_findings({Event.SECOND_GATE: description})
    assert harness.active_events == []
    harness.live_gate.handle_graph_findings({Event.WRONG_TYPE: "new", Event.SECOND_GATE: "/other"})
    assert harness.active_events == [Event.SECOND_GATE]
    assert (harness.gate.mode, harness.cause) == ("latched", "another gate: /other")


def test_model_switch_keeps_the_codec_and_a_stored_latch():
    codec = mock.Mock(wraps=ListCodec(make_profile()))
    harness = LiveGateHarness(codec=codec).start()
    harness.latch_with_alarm()
    assert harness.live_gate.switch_model(make_model()) == ""
    assert harness.live_gate.gate.cause == "latched before the restart: alarm: something is off"
    harness.live_gate.handle_command(Source.CONTROLLER, REQUEST, 0.0)
    codec.decode_message.assert_called_once_with(REQUEST)


@pytest.mark.parametrize(
    ("is_latched", "shadow", "rejection"),
    [
        (True, False, "its latch can't be stored; reset it first"),
        (True, True, ""),
        (False, False, ""),
    ],
)
def test_model_switch_is_refused_only_if_it_would_lose_a_real_latch(is_latched, shadow, rejection):
    harness = LiveGateHarness(shadow=shadow).start()
    if is_latched:
        with mock.patch.object(harness.latch_store, "save", side_effect=OSError):
            harness.latch_with_alarm()
    assert harness.gate.is_blocking == bool(rejection)
    assert harness.live_gate.switch_model(make_model()) == rejection
    assert (harness.live_gate.gate is harness.gate) == bool(rejection)


def test_model_is_usable_unless_its_recordings_contradict_its_contingency():
    model = make_model(make_profile(contingency=None))
    with mock.patch("ood_monitor.guard.commands.filter.load_veto") as load_veto:
        check_model_usable(model)
    load_veto.return_value.warm_up.assert_called_once_with()
    envelope = make_envelope(make_position_channel(0), make_position_channel(1))
    with pytest.raises(InputError, match=r"^guard\.contingency: "):
        check_model_usable(make_model(envelope=envelope))


def test_reset_that_was_queued_during_a_stall_is_refused():
    harness = LiveGateHarness().start()
    harness.live_gate.record_heartbeat(HEARTBEAT)
    harness.queue_delay = STALL_SECONDS + 0.001
    harness.live_gate.handle_tick()
    harness.run(0.98)
    assert harness.live_gate.reset() == (False, "refused: the gate stalled under 1 s ago")
    assert REQUEST not in harness.run(0.04, REQUEST)
    assert harness.live_gate.reset()[0] and harness.step(REQUEST)[-1] is REQUEST


def test_tick_runs_the_gates_timeouts():
    harness = LiveGateHarness().start()
    harness.skip_time(TIMEOUT + 0.01)
    harness.live_gate.handle_tick()
    assert harness.cause.startswith("state stale")


def test_stall_just_after_a_reset_or_before_a_switch_latches():
    harness = LiveGateHarness().start()
    harness.latch_with_alarm()
    assert harness.live_gate.reset()[0] and harness.gate.mode == "waiting"
    harness.live_gate.record_heartbeat(HEARTBEAT)
    harness.queue_delay = STALL_SECONDS + 0.001
    assert harness.live_gate.switch_model(make_model()) == ""
    assert harness.live_gate.gate.cause.startswith("latched before the restart: gate stalled")


def test_queued_commands_have_the_timeout_of_the_switched_model():
    harness = LiveGateHarness().start()
    harness.live_gate.switch_model(make_model(make_profile(command_topic={"timeout": 0.1})))
    assert harness.live_gate.handle_command(Source.CONTROLLER, REQUEST, 0.099) is True
    assert harness.live_gate.handle_command(Source.CONTROLLER, REQUEST, 0.1) is False
