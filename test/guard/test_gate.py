"""Modes, and the events that come from state, verdicts and exceptions."""

import math
from unittest import mock

import pytest
from support.gate import (
    DIGEST,
    PERIOD,
    STOP,
    TIMEOUT,
    CeilingVeto,
    GateHarness,
    P,
    Q,
    make_envelope,
    make_model,
    make_position_channel,
    make_profile,
)

from ood_monitor.errors import InputError
from ood_monitor.guard.codecs.base import ListCodec
from ood_monitor.guard.events import DEFAULT_RESPONSES, Event, Response
from ood_monitor.guard.gate import Gate
from ood_monitor.guard.latch import LatchStore
from ood_monitor.guard.outputs import Outputs
from ood_monitor.model.veto import VetoComponent
from ood_monitor.profile.detection import DetectionSettings
from ood_monitor.protocol.verdict import Verdict

REQUEST = [0.5, -0.25]
VERDICT_TIMEOUT = 0.75


def measure_latch_delay(harness, **inputs):
    """Step with `inputs` until the gate latches; return the seconds since the last good step."""
    start = harness.steady_time - PERIOD
    for _ in range(500):
        harness.step(REQUEST, **inputs)
        if harness.gate.mode == "latched":
            break
    assert harness.sent[-1] == STOP
    return harness.steady_time - start


def test_every_event_has_a_response():
    assert DEFAULT_RESPONSES.keys() == set(Event)


def test_passing_command_is_published_as_the_same_object():
    (sent,) = GateHarness().start().step(REQUEST)
    assert sent is REQUEST


def test_waiting_blocks_and_never_latches():
    harness = GateHarness()
    assert harness.run(5, channels=()) == []
    sent = harness.run(5, REQUEST, monitor=False) + harness.step([math.nan, 0], monitor=False)
    assert sent and all(command == STOP for command in sent)
    harness.state = [math.nan, 0]
    harness.run(1, REQUEST)
    assert harness.modes == ["waiting"]
    assert harness.gate.is_blocking
    harness.state = [0, 0]
    assert harness.run(0.1, REQUEST)[-1] is REQUEST
    assert not harness.gate.is_blocking


def test_missing_topic_is_reported_only_after_the_start_up_grace_period():
    harness = GateHarness()
    harness.run(2.5, channels=(0,))
    assert harness.notices == []
    harness.run(0.6, channels=(0,))
    assert [(str(notice), notice.response) for notice in harness.notices] == [
        (f"state missing: {Q}", Response.BLOCK)
    ]


def test_long_channel_list_is_truncated():
    harness = GateHarness(make_profile(state={f"/joints/{index}": {} for index in range(9)}))
    harness.step(channels=())
    assert harness.cause.endswith("/joints/5 and 3 more")


def test_one_silent_source_latches_within_its_timeout_and_a_period():
    harness = GateHarness().start()
    assert TIMEOUT < measure_latch_delay(harness, channels=(0,)) <= TIMEOUT + PERIOD + 1e-9
    assert harness.cause == f"state stale: {Q}"
    assert harness.side_call_count == 1


@pytest.mark.parametrize(("arrival", "stop_count"), [("command", 1), ("state", 2)])
def test_staleness_is_seen_without_a_tick(arrival, stop_count):
    harness = GateHarness().start()
    harness.skip_time(1)
    if arrival == "state":
        harness.gate.handle_state([0, 1], [0, 0], *harness.times)
    harness.gate.handle_command(REQUEST, *harness.times)
    assert harness.sent == [STOP] * stop_count
    assert harness.gate.mode == "latched"


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_one_non_finite_reading_latches(value):
    harness = GateHarness().start()
    harness.gate.handle_state([0], [value], *harness.times)
    assert harness.sent == [STOP]
    assert REQUEST not in harness.run(1, REQUEST)
    assert harness.cause == f"state not finite: {P}"


@pytest.mark.parametrize(
    ("command", "cause"),
    [([0, math.nan], "data/1 is nan"), ([math.inf, 0], "is inf"), ([1], "1 values"), ([], "0 v")],
)
def test_an_invalid_command_latches(command, cause):
    harness = GateHarness().start()
    assert harness.step(command)[0] == STOP
    assert harness.cause.startswith("command invalid") and cause in harness.cause


def test_a_dead_monitor_latches_within_its_timeout_and_a_period():
    harness = GateHarness().start()
    seconds = measure_latch_delay(harness, monitor=False)
    assert VERDICT_TIMEOUT - PERIOD < seconds <= VERDICT_TIMEOUT + PERIOD
    assert harness.cause.startswith("verdict late")


def test_a_monitor_that_answers_but_falls_behind_latches():
    harness = GateHarness(make_profile(verdict_timeout=0.2)).start()
    for _ in range(15):
        harness.run(2 * PERIOD, REQUEST, monitor=False)
        harness.answer_samples(1)
    assert harness.cause.startswith("verdict late")


def test_short_delays_of_the_monitor_or_the_gate_do_not_exceed_the_default_timeout():
    harness = GateHarness().start()
    for _ in range(3):
        harness.run(0.6, REQUEST, monitor=False)
        harness.step(REQUEST)
    # The gate itself stalls, and then catches up on its state with no tick between.
    for _ in range(200):
        harness.gate.handle_state([0, 1], [0, 0], *harness.times)
        harness.skip_time(PERIOD)
    harness.run(0.2, REQUEST, monitor=False)
    assert harness.step(REQUEST) == [REQUEST]


def test_verdict_for_another_model_blocks_the_start_and_latches_an_active_gate():
    waiting, running = GateHarness(), GateHarness().start()
    for harness in waiting, running:
        for _ in range(5):
            harness.step(REQUEST, monitor=False)
            harness.gate.handle_verdict(Verdict("b" * 64, *harness.unanswered[-1]), *harness.times)
        assert harness.cause.startswith("monitor has another model: it has bbbb")
    assert (waiting.gate.mode, running.gate.mode) == ("waiting", "latched")
    assert not running.reset()[0]


def test_verdicts_for_another_gate_or_for_unsent_samples_do_not_count():
    harness = GateHarness()
    harness.step(monitor=False)
    epoch, sample = harness.unanswered[0]
    for fields in (epoch - 1, sample), (epoch + 1, sample), (epoch, sample + 1):
        harness.gate.handle_verdict(Verdict(DIGEST, *fields), *harness.times)
    assert harness.cause == "no verdict from the monitor yet"
    assert harness.reset() == (False, "refused: no verdict from the monitor yet")


def test_an_alarm_raised_while_waiting_latches_before_any_command_passes():
    harness = GateHarness()
    harness.step(REQUEST, monitor=False)
    harness.run(1, REQUEST, channels=(), monitor=False)
    harness.verdict_fields = {"score": 2, "alarm_sample": 0, "alarm": "early"}
    harness.monitor_epoch = harness.unanswered[0][0]
    harness.answer_samples()
    assert harness.gate.mode == "waiting"
    harness.step(REQUEST)
    assert harness.modes == ["waiting", "latched"]
    assert harness.cause == "alarm: early"
    assert REQUEST not in harness.sent


def test_an_alarm_survives_the_loss_of_its_verdict():
    harness = GateHarness().start()
    harness.inject_alarm()
    harness.step(REQUEST, monitor=False)
    harness.unanswered.clear()
    harness.verdict_fields["score"] = 0.0
    assert REQUEST not in harness.step(REQUEST)
    assert harness.cause == "alarm: something is off"


def test_latch_and_its_cause_persist_after_the_event_clears():
    harness = GateHarness().start()
    harness.run(1, REQUEST, channels=())
    harness.inject_alarm()
    assert REQUEST not in harness.run(10, REQUEST)
    assert harness.cause.startswith("state stale")
    assert harness.side_call_count == 1


def test_reset_ignores_alarms_still_in_flight_and_waits_for_a_fresh_verdict():
    harness = GateHarness().start()
    harness.latch_with_alarm()
    harness.run(0.1, monitor=False)
    assert harness.reset()[0] and harness.reset()[0]
    harness.answer_samples()
    assert harness.gate.mode == "waiting"
    assert harness.step(REQUEST) == [REQUEST]
    harness.latch_with_alarm()
    assert harness.side_call_count == 2


def test_reset_does_not_interrupt_a_running_robot_nor_hide_a_dead_monitor():
    harness = GateHarness().start()
    while harness.reset()[0]:
        assert harness.step(REQUEST, monitor=False)[0] is REQUEST
        assert harness.steady_time < 52
    assert harness.modes == ["waiting", "active", "latched"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"channels": (0,)}, "state stale"),
        ({"monitor": False}, "verdict late"),
        ({"command": [math.nan, 0]}, "command invalid"),
    ],
)
def test_reset_is_refused_only_while_the_fault_lasts(fault, cause):
    harness = GateHarness().start()
    harness.run(1, **fault)
    accepted, message = harness.reset()
    assert not accepted and cause in message
    harness.run(2 * TIMEOUT)
    assert harness.reset()[0]


def test_an_exception_in_the_monitor_latches_and_can_be_reset():
    harness = GateHarness().start()
    harness.verdict_fields = {"error": "ValueError: oh"}
    harness.step(REQUEST)
    assert harness.cause == "exception in the monitor: ValueError: oh"
    assert harness.reset()[0]
    assert harness.step(REQUEST)[-1] is REQUEST


def raise_error(*_):
    raise RuntimeError("broken\nin two lines")


@pytest.mark.parametrize("method", ["filter", "observe"])
def test_an_exception_in_the_veto_latches(method):
    veto = CeilingVeto()
    harness = GateHarness(veto=veto).start()
    setattr(veto, method, raise_error)
    assert harness.step(REQUEST)[0] == STOP
    assert harness.cause == "exception in the gate: RuntimeError: broken"


@pytest.mark.parametrize("output", ["samples", "mode", "notice", "side_calls", "command"])
def test_exception_in_one_output_does_not_block_the_others(output):
    harness = GateHarness().start()
    harness.step(REQUEST)
    setattr(
        harness, "start_side_calls" if output == "side_calls" else f"publish_{output}", raise_error
    )
    harness.run(0.1, [math.nan, 0])
    assert Event.EXCEPTION in harness.active_events
    assert output == "command" or harness.sent[-1] == STOP
    assert output == "mode" or harness.modes[-1] == "latched"
    assert output == "side_calls" or harness.side_call_count == 1
    assert output == "notice" or harness.notices


def test_exception_at_start_up_delays_activation_and_does_not_latch():
    harness = GateHarness()
    harness.gate.report_event(Event.EXCEPTION, "early", *harness.times)
    assert REQUEST not in harness.run(1, REQUEST)
    harness.run(2, REQUEST)
    assert harness.modes == ["waiting", "active"]


def test_reported_event_has_one_notice_and_stays_active_while_it_is_repeated():
    harness = GateHarness().start()
    for _ in range(5):
        harness.gate.report_event(Event.OTHER_PUBLISHER, "docking_server", *harness.times)
        assert STOP not in harness.run(1, REQUEST)
    assert list(map(str, harness.notices)) == ["another publisher on the output: docking_server"]
    harness.run(2, REQUEST)
    assert harness.active_events == []


def test_with_no_command_topic_the_gate_only_samples():
    harness = GateHarness(make_profile(command={}, contingency=None)).start()
    harness.run(1, REQUEST, operator=REQUEST, backup=REQUEST)
    harness.publish_mode = raise_error
    harness.latch_with_alarm()
    assert harness.reset()[0] and harness.gate.shutdown(*harness.times)
    assert len(harness.samples) == 52
    assert (harness.sent, harness.gate.get_status().counts) == ([], {})


def test_commands_are_not_guarded_without_a_contingency():
    with pytest.raises(InputError, match=r"^the profile has no guard\.contingency.* in shadow$"):
        GateHarness(make_profile(contingency=None))


def test_status_names_the_veto_or_the_reason_that_there_is_none():
    model = make_model(veto_component=VetoComponent(notes=["No veto: no limits.", "More."]))
    assert GateHarness().gate.get_status().veto == "No veto."
    assert Gate(model, Outputs()).get_status().veto == "No veto: no limits."
    assert GateHarness(veto=CeilingVeto()).gate.get_status().veto == "ceiling"


@pytest.mark.parametrize(("rate", "period"), [(1000, 0.01), (20, 0.025), (1, 0.05)])
def test_the_gate_ticks_twice_a_period_within_bounds(rate, period):
    assert GateHarness(make_profile().model_copy(update={"rate": rate})).gate.tick_period == period


def test_each_mode_change_is_published_with_its_cause():
    harness, modes = GateHarness(), []
    assert (harness.gate.get_status().mode, harness.cause, harness.gate.is_blocking) == (
        "waiting",
        "starting",
        True,
    )
    harness.publish_mode = lambda *change: modes.append(change)
    harness.start().run(1, monitor=False)
    assert modes[1:] == [
        ("active", "state and verdicts are fresh"),
        ("latched", "verdict late: the monitor is more than 0.75 s behind, or down"),
    ]


def test_reset_is_accepted_once_the_wrong_model_event_expires():
    harness = GateHarness().start()
    harness.gate.handle_verdict(Verdict("b" * 64, 0, 0), *harness.times)
    assert harness.cause == f"monitor has another model: it has {'b' * 12}, the gate {'a' * 12}"
    harness.run(VERDICT_TIMEOUT + 0.1)
    assert harness.reset()[0]


@pytest.mark.parametrize("output", ["samples", "mode"])
def test_single_exception_at_start_up_expires_after_two_seconds(output):
    harness = GateHarness()
    setattr(harness, f"publish_{output}", raise_error)
    harness.step(REQUEST, monitor=False)
    delattr(harness, f"publish_{output}")
    assert REQUEST not in harness.run(1.9, REQUEST)
    assert harness.run(0.2, REQUEST)[-1] is REQUEST


def test_shutdown_publishes_a_notice():
    harness = GateHarness().start()
    harness.shut_down()
    assert harness.gate.is_blocking
    assert list(map(str, harness.notices)) == ["shutting down: the gate was told to stop"]


@pytest.mark.parametrize("was_commanded", [False, True])
def test_successor_sends_the_contingency_only_if_the_robot_was_commanded(was_commanded):
    harness = GateHarness().start()
    harness.step([1, 1] if was_commanded else None)
    harness.gate = harness.gate.create_successor(make_model(), None, None)
    assert (STOP in harness.step()) == was_commanded
    harness.step()
    assert harness.step([1, 1])[-1] == [1, 1]


def test_previous_models_verdict_is_ignored_only_until_the_new_models_first():
    harness, new_digest = GateHarness().start(), "b" * 64
    harness.gate = gate = harness.gate.create_successor(make_model(digest=new_digest), None, None)
    harness.step()
    assert harness.active_events == [] and gate.mode == "waiting"
    harness.step(monitor=False)
    gate.handle_verdict(Verdict(new_digest, *harness.unanswered.pop()), *harness.times)
    assert gate.mode == "active"
    harness.step()
    assert harness.cause.startswith("monitor has another model")


def test_muted_event_stays_active_and_changes_no_command():
    profile = make_profile().model_copy(update={"detection": DetectionSettings(mute=[P])})
    harness = GateHarness(profile).start()
    harness.run(10, [1, 1])
    assert harness.step([1, 1]) == [[1, 1]]
    assert (
        str(*harness.gate.get_status().active_events)
        == f"muted: {P}: only the plain rules watch this"
    )


def test_the_status_has_each_channels_age_and_the_requests():
    harness = GateHarness(veto=CeilingVeto()).start()
    assert harness.gate.get_status().ages[-1] == math.inf
    harness.step([0.5, 0])
    harness.step()
    status = harness.gate.get_status()
    assert status.margin == 0.5 and status.ages == pytest.approx([PERIOD, PERIOD, 2 * PERIOD])


def test_successor_keeps_the_latch_the_codec_and_shadow_mode():
    model, latch = make_model(), LatchStore("robot")
    harness = GateHarness(latch=latch).start()
    harness.latch_with_alarm()
    codec = mock.Mock(wraps=ListCodec(model.profile))
    harness.gate = harness.gate.create_successor(model, codec, latch)
    assert REQUEST not in harness.run(1, REQUEST) and harness.gate.mode == "latched"
    codec.decode_message.assert_called_with(REQUEST)

    harness = GateHarness(shadow=True).start()
    harness.gate = harness.gate.create_successor(model, None, None)
    assert harness.run(1, REQUEST) == []


def test_mode_is_updated_once_for_an_input_however_many_events_it_raises():
    harness = GateHarness(make_profile(state={P: {"max": 1}, Q: {}})).start()
    harness.skip_time(1)
    state_machine = harness.gate._state_machine
    with mock.patch.object(state_machine, "update", wraps=state_machine.update) as update:
        harness.gate.handle_state([0, 1], [2, math.nan], *harness.times)
    update.assert_called_once_with()
    assert [notice.event for notice in harness.notices] == [
        Event.STATE_STALE,
        Event.LIMIT_CROSSED,
        Event.STATE_NOT_FINITE,
    ]
    assert (harness.sent, harness.cause) == ([STOP], f"state stale: {P}, {Q}")


def test_latch_raised_during_selection_sends_one_contingency_command_in_the_same_call():
    veto = CeilingVeto()
    harness = GateHarness(veto=veto).start()
    harness.step(REQUEST)
    veto.filter = lambda *_: ([math.nan, 0], -1, True, True)
    harness.gate.handle_command(REQUEST, *harness.times)
    assert (harness.sent, harness.modes[-1]) == ([REQUEST, STOP], "latched")
    harness.gate.handle_tick(*harness.times)
    assert harness.sent == [REQUEST, STOP]


def test_events_that_never_settle_latch_instead_of_hanging_the_gate():
    harness = GateHarness().start()
    events = harness.gate._events

    def toggle_event():
        events.raise_event(Event.WARNING, "")
        events.clear_event(Event.WARNING)

    with mock.patch.object(
        harness.gate._arbiter, "select_command", side_effect=toggle_event
    ) as select:
        harness.gate.handle_tick(*harness.times)
    assert select.call_count == 20
    assert harness.cause == (
        "exception in the gate: RuntimeError: the events still change after 10 mode updates"
    )
    assert harness.step([1, 1])[0] == STOP


def test_gate_without_commands_follows_no_trajectory():
    gate = GateHarness(make_profile({}, contingency=None)).start().gate
    assert (gate.is_braking, gate.is_trajectory_followed, gate.is_goal_in_force) == (False,) * 3


def test_a_contingency_that_would_move_the_robot_is_refused_except_in_shadow():
    envelope = make_envelope(make_position_channel(0), make_position_channel(1))
    with pytest.raises(InputError, match="stop"):
        GateHarness(envelope=envelope)
    assert GateHarness(envelope=envelope, shadow=True).start().sent == []
