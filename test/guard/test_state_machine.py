"""Mode transitions, resets, and the timing of notices."""

import pytest
from support.gate import PERIOD, STOP, GateHarness, P, Q, make_profile

from ood_monitor.guard.active_events import ActiveEvents
from ood_monitor.guard.clock import Clock
from ood_monitor.guard.events import (
    DEFAULT_RESPONSES,
    TRANSIENT_EVENT_SECONDS,
    Event,
    Mode,
    Response,
)
from ood_monitor.guard.reset_policy import (
    MIN_RESET_INTERVAL_SECONDS,
    ResetPolicy,
    ResetRejectedError,
)
from ood_monitor.guard.state_machine import ModeStateMachine

REQUEST = [0.5, 0.5]
RATE_LIMIT_REJECTION = False, "refused: reset requests must be at least 1 s apart"


def repeat_resets(harness, seconds, **inputs):
    """Request a reset every 0.1 s, as a stuck button does, and return the commands sent."""
    sent = []
    for _ in range(round(seconds / 0.1)):
        harness.reset()
        sent += harness.run(0.1, REQUEST, **inputs)
    return sent


def test_reset_message_states_what_was_cleared():
    harness = GateHarness().start()
    harness.latch_with_alarm()
    assert harness.reset() == (True, "the latch and the detectors' statistics are cleared")
    assert (harness.gate.mode, harness.cause) == ("waiting", "no verdict from the monitor yet")
    assert (
        harness.step(REQUEST) == [REQUEST] and harness.gate.cause == "state and verdicts are fresh"
    )
    assert harness.reset() == (True, "there is no latch, so the detectors keep their statistics")


def test_redundant_reset_keeps_the_detectors_statistics():
    harness = GateHarness().start()
    harness.inject_alarm()
    harness.step(REQUEST, monitor=False)
    harness.reset()
    assert harness.step(REQUEST)[0] == STOP
    assert harness.gate.mode == "latched"


def test_repeated_reset_requests_clear_no_latch_until_they_pause():
    harness = GateHarness().start()
    assert repeat_resets(harness, 0.3) == [REQUEST] * 15
    harness.latch_with_alarm()
    assert REQUEST not in repeat_resets(harness, 1.5)
    harness.run(MIN_RESET_INTERVAL_SECONDS - 0.2)
    assert harness.reset() == RATE_LIMIT_REJECTION
    harness.run(MIN_RESET_INTERVAL_SECONDS + PERIOD)
    assert harness.reset()[0] and harness.step(REQUEST)[-1] is REQUEST


def test_repeated_reset_requests_do_not_start_the_robot_when_its_sensor_recovers():
    harness = GateHarness().start()
    repeat_resets(harness, 0.2)
    repeat_resets(harness, 1.5, channels=())
    assert REQUEST not in repeat_resets(harness, 0.3)


def test_reset_requests_rejected_during_a_fault_cause_no_lockout():
    harness = GateHarness().start()
    for _ in range(2):
        harness.run(0.3, channels=())
        repeat_resets(harness, 0.2, channels=())
        harness.step()
        assert harness.reset()[0] and harness.step(REQUEST)[-1] is REQUEST


@pytest.mark.parametrize("fault", ["limit", "alarm"])
def test_second_reset_of_a_recurring_latch_is_rate_limited(fault):
    harness = GateHarness(make_profile(state={P: {"max": 1}, Q: {}})).start()
    for is_first in True, False:
        if fault == "limit":
            harness.state[0] += 2
        else:
            harness.inject_alarm()
        harness.step()
        assert (REQUEST in repeat_resets(harness, 0.1)) == is_first
    assert harness.reset() == RATE_LIMIT_REJECTION


def test_reset_keeps_warnings_active():
    harness = GateHarness().start()
    harness.gate.report_event(Event.OTHER_PUBLISHER, "docking", *harness.times)
    harness.latch_with_alarm()
    assert harness.active_events == [Event.ALARM, Event.OTHER_PUBLISHER]
    harness.reset()
    assert harness.active_events == [Event.OTHER_PUBLISHER]


def test_notices_of_an_intermittent_event_are_rate_limited_unless_it_latches():
    harness = GateHarness().start()
    for _ in range(9):
        harness.step(REQUEST)
        harness.run(0.38)
    assert [notice.event for notice in harness.notices] == [Event.CONTROLLER_SILENT] * 2
    harness.notices.clear()
    for _ in range(2):
        harness.step([1])
        harness.step(REQUEST)
        harness.reset()
        harness.step(REQUEST)
    invalid = (Event.COMMAND_INVALID, "it has 1 values, not 2", Response.LATCH)
    assert harness.notices == [invalid] * 2


def test_in_shadow_an_alarm_latches_until_it_settles_and_commands_are_still_evaluated():
    harness = GateHarness(make_profile({"/cmd/x": {"max": 1}}), shadow=True).start()
    for _ in range(2):
        harness.inject_alarm()
        harness.verdict_fields["standing"] = True
        harness.step()
        harness.verdict_fields["score"] = 0.5
        harness.run(TRANSIENT_EVENT_SECONDS + 0.1, [3])
        assert harness.gate.mode == "latched" and harness.gate.decision.command == [1]
        harness.verdict_fields["standing"] = False
        harness.step()
        assert harness.gate.mode == "active"
    assert [notice.event for notice in harness.notices].count(Event.ALARM) == 2


def test_the_strictest_event_names_the_cause():
    harness = GateHarness(make_profile(state={P: {"max": 9}, Q: {}}, novelty="cautious")).start()
    harness.gate.report_event(Event.OTHER_PUBLISHER, "docking", *harness.times)
    harness.inject_alarm()
    harness.step()
    assert harness.cause == "alarm without regret: something is off"
    harness.gate.report_event(Event.GATE_STALLED, "for long", *harness.times)
    assert harness.active_events == [Event.GATE_STALLED, Event.NOVELTY, Event.OTHER_PUBLISHER]
    assert (harness.gate.mode, harness.cause) == ("latched", "gate stalled: for long")


def test_reset_rate_limit_after_an_alarm_applies_only_to_recurring_events():
    harness = GateHarness().start()
    harness.latch_with_alarm()
    assert harness.reset()[0]
    harness.step()
    harness.gate.report_event(Event.GATE_STALLED, "for long", *harness.times)
    assert harness.reset()[0]
    harness.step()
    harness.latch_with_alarm()
    harness.run(MIN_RESET_INTERVAL_SECONDS)
    assert harness.reset()[0] and harness.step(REQUEST)[-1] is REQUEST


def make_state_machine(shadow=False):
    """Return an active state machine, its events and its clock."""
    clock = Clock(make_profile())
    events = ActiveEvents(DEFAULT_RESPONSES, clock)
    state_machine = ModeStateMachine(events, clock, shadow)
    state_machine.confirm_verdict()
    state_machine.update()
    assert (state_machine.mode, state_machine.allows_commands) == ("active", True)
    return state_machine, events, clock


def test_event_is_reported_at_once_and_stays_active_for_its_whole_duration():
    state_machine, events, clock = make_state_machine()
    for time in 0, TRANSIENT_EVENT_SECONDS:
        clock.time = time
        events.raise_event(Event.CALL_FAILED, "no answer", 0.5)
        state_machine.update()
        assert state_machine.notices.queue.pop().event is Event.CALL_FAILED
        for elapsed, is_active in (0.5, True), (0.51, False):
            clock.time = time + elapsed
            events.clear_expired()
            assert bool(events.records) == is_active


def test_reset_request_returns_whether_it_cleared_anything():
    state_machine, events, clock = make_state_machine()
    events.raise_event(Event.LATCH_RESTORED, "why")
    events.raise_event(Event.STATE_STALE, "p")
    state_machine.update()
    with pytest.raises(ResetRejectedError, match=r"^state stale: p$"):
        state_machine.request_reset()
    events.clear_event(Event.STATE_STALE)
    assert state_machine.request_reset() is True
    state_machine.update()
    assert state_machine.request_reset() is False
    events.raise_event(Event.LATCH_RESTORED, "why")
    state_machine.update()
    clock.time = MIN_RESET_INTERVAL_SECONDS
    assert state_machine.request_reset() is True


def test_mode_changes_only_on_update_and_the_first_latching_event_is_the_cause():
    state_machine, events, _ = make_state_machine()
    events.raise_event(Event.NOVELTY, "novel")
    events.raise_event(Event.ALARM, "first")
    events.raise_event(Event.STATE_STALE, "second")
    assert (state_machine.mode, state_machine.notices.queue) == ("active", [])
    state_machine.update()
    assert (state_machine.mode, state_machine.cause) == ("latched", "alarm: first")
    assert state_machine.allows_commands is False
    assert [notice.detail for notice in state_machine.notices.queue] == ["novel", "first", "second"]


@pytest.mark.parametrize(
    ("event", "shadow", "mode"),
    [
        (Event.STATE_STALE, False, "latched"),
        (Event.STATE_STALE, True, "active"),
        (Event.CLOCK_PAUSED, False, "active"),
        (Event.NOVELTY, False, "active"),
    ],
)
def test_event_cleared_before_the_update_is_reported_and_still_latches(event, shadow, mode):
    state_machine, events, _ = make_state_machine(shadow)
    events.raise_event(event, "as raised")
    events.raise_event(event, "as renewed")
    events.clear_event(event)
    state_machine.update()
    assert (state_machine.mode, state_machine.allows_commands) == (mode, mode == "active")
    assert state_machine.notices.queue == [(event, "as raised", DEFAULT_RESPONSES[event])]


def test_event_cleared_before_the_update_does_not_latch_a_waiting_gate():
    harness = GateHarness()
    harness.step(monitor=False)
    harness.answer_samples()
    harness.latch_with_alarm()
    harness.reset()
    harness.notices.clear()
    harness.skip_time(0.3)
    assert harness.step(REQUEST)[-1] is REQUEST
    assert harness.modes[-2:] == ["waiting", "active"]
    assert Event.STATE_STALE not in [notice.event for notice in harness.notices]


def test_delayed_notice_has_the_latest_detail_and_is_dropped_if_its_event_is_cleared():
    state_machine, events, clock = make_state_machine()
    for time, detail in (0, "first"), (1, "dropped"), (1.5, "replaced"):
        clock.time = time
        events.clear_event(Event.WARNING)
        state_machine.update()
        assert not state_machine.notices.has_delayed_notices
        events.raise_event(Event.WARNING, detail)
        state_machine.update()
    events.raise_event(Event.WARNING, "latest")
    clock.time = 2
    state_machine.update()
    assert [notice.detail for notice in state_machine.notices.queue] == ["first", "latest"]


def test_in_shadow_the_cause_follows_the_oldest_latching_event_that_is_still_active():
    state_machine, events, _ = make_state_machine(shadow=True)
    events.raise_event(Event.ALARM, "first")
    events.raise_event(Event.STATE_STALE, "second")
    state_machine.update()
    assert state_machine.cause == "alarm: first"
    events.clear_event(Event.ALARM)
    state_machine.update()
    assert (state_machine.mode, state_machine.cause) == ("latched", "state stale: second")


def test_waiting_cause_is_the_strictest_event_that_blocks_the_start():
    clock = Clock(make_profile())
    events = ActiveEvents(DEFAULT_RESPONSES, clock)
    state_machine = ModeStateMachine(events, clock, shadow=False)
    for event in Event.ALARM, Event.COMMAND_MISSING, Event.STATE_MISSING, Event.STATE_STALE:
        events.raise_event(event, "p")
    state_machine.update()
    assert (state_machine.mode, state_machine.cause) == ("waiting", "state missing: p")


def make_waiting_state_machine():
    """Return a new state machine, whose clock stays at zero."""
    clock = Clock(make_profile())
    return ModeStateMachine(ActiveEvents(dict(DEFAULT_RESPONSES), clock), clock, shadow=False)


def test_a_fault_that_is_active_at_the_first_verdict_latches_before_any_command_passes():
    state_machine = make_waiting_state_machine()
    assert (state_machine.mode, state_machine.cause) == ("waiting", "starting")
    state_machine.events.raise_event(Event.ALARM, "something is off")
    state_machine.update()
    state_machine.confirm_verdict()
    state_machine.update()
    assert (state_machine.mode, state_machine.allows_commands) == ("latched", False)


def test_state_that_is_missing_after_a_reset_latches():
    state_machine = make_waiting_state_machine()
    state_machine.confirm_verdict()
    state_machine.events.raise_event(Event.ALARM, "something is off")
    state_machine.update()
    assert state_machine.request_reset()
    state_machine.events.raise_event(Event.STATE_MISSING, "/joints")
    state_machine.update()
    assert state_machine.mode == "latched"


def test_a_restored_latch_counts_as_a_start_although_the_predecessor_was_waiting():
    state_machine = make_waiting_state_machine()
    state_machine.events.raise_event(Event.LATCH_RESTORED, "alarm")
    state_machine.update()
    state_machine.continue_from(make_waiting_state_machine(), 0.2)
    assert state_machine.has_started


def test_only_the_reset_of_a_recurring_latch_starts_its_lockout():
    clock = Clock(make_profile())
    policy = ResetPolicy(ActiveEvents(dict(DEFAULT_RESPONSES), clock), clock)
    assert policy.evaluate_request(Mode.CAUTIOUS)
    policy.record_latch(Event.ALARM)
    assert policy.evaluate_request(Mode.LATCHED)
    assert policy.evaluate_request(Mode.CAUTIOUS)
    policy.record_latch(Event.ALARM)
    clock.time += MIN_RESET_INTERVAL_SECONDS
    assert policy.evaluate_request(Mode.LATCHED)
