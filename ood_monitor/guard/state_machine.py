"""The gate's only state machine: it derives the mode and its cause from the active events."""

import math
from collections.abc import Iterable

from ood_monitor.guard.active_events import ActiveEvents
from ood_monitor.guard.clock import Clock
from ood_monitor.guard.events import NOT_READY_EVENTS, Event, EventRecord, Mode, Response
from ood_monitor.guard.notices import NoticeScheduler
from ood_monitor.guard.reset_policy import ResetPolicy

# An exception at start-up delays the start and does not latch, since no command has passed yet.
START_BLOCKING_EVENTS = (*NOT_READY_EVENTS, Event.EXCEPTION)
NO_VERDICT_CAUSE = "no verdict from the monitor yet"
ACTIVE_CAUSE = "state and verdicts are fresh"


class ModeStateMachine:
    """Holds the gate's `mode`, its `cause`, and whether it `allows_commands` of the controller.

    Only `update` changes them. In `shadow` nobody resets a latch, so it ends with its event.

    `has_started` is whether the gate, or one that it replaces, has ever left WAITING. From then on
    a fault latches in WAITING too, or commands would resume unprompted when the fault ends.
    """

    def __init__(self, events: ActiveEvents, clock: Clock, shadow: bool) -> None:
        self.events = events
        self.mode = Mode.WAITING
        self.cause = "starting"
        self.allows_commands = self.has_started = False
        self.notices = NoticeScheduler(events, clock)
        self._reset_policy = ResetPolicy(events, clock)
        self._clock, self._shadow = clock, shadow
        self._first_state_deadline = -math.inf
        self._has_verdict = self._is_reset_pending = self._needs_update = False

    def update(self) -> None:
        """Recompute `mode`, `cause` and `allows_commands` from the events, verdict and reset.

        Consumes the new event records and any pending reset, and schedules the notices. Does
        nothing if the events are unchanged and `_needs_update` is False.
        """
        events = self.events
        if not (events.has_changed or self._needs_update):
            return
        new_records = events.take_new_records()
        active_records = list(events.records.values())
        latch = None

        if self.mode is Mode.LATCHED and self._is_reset_pending:
            # No command passes until the detectors, which the reset clears, have answered.
            self.mode, self._has_verdict = Mode.WAITING, False

        if self.mode is Mode.WAITING:
            if restored := events.records.get(Event.LATCH_RESTORED):
                latch = restored
            elif self.has_started and (fault := self._find_fault_while_waiting(active_records)):
                latch = fault
            elif blocker := self._find_start_blocker(active_records):
                self.cause = str(blocker)
            elif not self._has_verdict:
                self.cause = NO_VERDICT_CAUSE
            else:
                self.mode = Mode.ACTIVE
                latch = self._find_record(active_records, Response.LATCH)
            notice_records = [record for record in new_records if record.event in events.records]
        else:
            if self.mode is not Mode.LATCHED:
                # A new event latches even if the input that raised it has cleared it again.
                latch = self._find_record(new_records, Response.LATCH)
            notice_records = new_records

        if latch:
            self.mode, self.cause = Mode.LATCHED, str(latch)
            self._reset_policy.record_latch(latch.event)

        if self.mode is Mode.LATCHED and self._shadow:
            if remaining := self._find_record(active_records, Response.LATCH):
                self.cause = str(remaining)
            else:
                self.mode = Mode.ACTIVE

        if self.mode in (Mode.ACTIVE, Mode.CAUTIOUS):
            if caution := self._find_record(active_records, Response.CAUTIOUS):
                self.mode, self.cause = Mode.CAUTIOUS, str(caution)
            else:
                self.mode, self.cause = Mode.ACTIVE, ACTIVE_CAUSE
            self.allows_commands = not self._find_record(active_records, Response.BLOCK)
        else:
            self.allows_commands = False

        self.notices.update(notice_records, self.mode, latch.event if latch else None)
        self._is_reset_pending = False
        is_waiting = self.mode is Mode.WAITING
        self.has_started |= not is_waiting
        self._needs_update = self.notices.has_delayed_notices or (is_waiting and self.has_started)

    def continue_from(self, predecessor: "ModeStateMachine", state_timeout: float) -> None:
        """Inherit `has_started` from `predecessor`; allow missing state for `state_timeout` s."""
        self.has_started |= predecessor.has_started
        self._first_state_deadline = self._clock.time + state_timeout

    def confirm_verdict(self) -> None:
        """Record that the monitor has answered since the start or the last reset."""
        if not self._has_verdict:
            self._has_verdict = self._needs_update = True

    def request_reset(self) -> bool:
        """Clear the latching and cautious events, so that the next `update` leaves those modes.

        Returns False if there is nothing to reset. Raises ResetRejectedError if it is not allowed.
        """
        if not self._reset_policy.evaluate_request(self.mode):
            return False
        for event in list(self.events.records):
            if self.events.responses[event] in (Response.LATCH, Response.CAUTIOUS):
                self.events.clear_event(event)
        self._is_reset_pending = self._needs_update = True
        return True

    def _find_record(
        self, records: Iterable[EventRecord], response: Response
    ) -> EventRecord | None:
        """Return the first of `records` whose event has this `response`, or None."""
        responses = self.events.responses
        return next((record for record in records if responses[record.event] is response), None)

    def _find_fault_while_waiting(self, records: Iterable[EventRecord]) -> EventRecord | None:
        """Return the first of `records` that latches; missing state does only past its deadline."""
        if self._clock.time <= self._first_state_deadline:
            records = (record for record in records if record.event is not Event.STATE_MISSING)
        return self._find_record(records, Response.LATCH)

    def _find_start_blocker(self, records: Iterable[EventRecord]) -> EventRecord | None:
        """Return the strictest, then oldest, of `records` that keeps the gate waiting, or None."""
        responses = self.events.responses
        blockers = (record for record in records if record.event in START_BLOCKING_EVENTS)
        return max(blockers, key=lambda record: responses[record.event], default=None)
