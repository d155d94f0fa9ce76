"""Decides when each new event is reported to the user."""

import math

from ood_monitor.guard.active_events import ActiveEvents
from ood_monitor.guard.clock import Clock
from ood_monitor.guard.events import NOT_READY_EVENTS, Event, EventRecord, Mode, Response
from ood_monitor.guard.outputs import Notice

# How long start-up may take before an input that is still missing is reported.
STARTUP_GRACE_SECONDS = 3.0
# Between two notices of one event, so that an intermittent condition does not flood the alerts.
MIN_NOTICE_INTERVAL_SECONDS = 2.0


class NoticeScheduler:
    """Delays and rate-limits notices. `queue` has those that are due, for a publisher to remove."""

    def __init__(self, events: ActiveEvents, clock: Clock) -> None:
        self.queue: list[Notice] = []
        self._events, self._clock = events, clock
        self._due_times: dict[Event, float] = {}
        self._last_notice_times: dict[Event, float] = {}

    @property
    def has_delayed_notices(self) -> bool:
        """Whether an active event has a notice that is not due yet."""
        return bool(self._due_times)

    def update(
        self, new_records: list[EventRecord], mode: Mode, latching_event: Event | None
    ) -> None:
        """Schedule a notice for each of `new_records`, and queue all notices that are due.

        `latching_event` has just latched the gate, so its notice is exempt from the rate limit. A
        delayed notice is dropped if its event is cleared before it is due.
        """
        time, events = self._clock.time, self._events
        for record in new_records:
            self._due_times[record.event] = self._compute_due_time(record.event, mode)
        if latching_event:
            self._due_times[latching_event] = time
        # A new event is reported as it was first raised, even if it has been cleared again.
        records = events.records | {record.event: record for record in new_records}
        for event, due_time in list(self._due_times.items()):
            if event in records and due_time <= time:
                self._enqueue_notice(records[event], mode)
            if event not in events.records or due_time <= time:
                del self._due_times[event]

    def _compute_due_time(self, event: Event, mode: Mode) -> float:
        """Return the earliest clock time at which an event activated now may be reported."""
        if mode is Mode.WAITING and event in NOT_READY_EVENTS:
            return self._clock.time + STARTUP_GRACE_SECONDS
        return self._last_notice_times.get(event, -math.inf) + MIN_NOTICE_INTERVAL_SECONDS

    def _enqueue_notice(self, record: EventRecord, mode: Mode) -> None:
        """Append the record's notice to `queue`, and restart its event's rate limit.

        In WAITING, a LATCH response is reported as BLOCK.
        """
        notice = self._events.make_notice(record)
        if mode is Mode.WAITING:
            notice = notice._replace(response=min(notice.response, Response.BLOCK))
        self._last_notice_times[record.event] = self._clock.time
        self.queue.append(notice)
