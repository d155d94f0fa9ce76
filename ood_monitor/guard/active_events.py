"""The set of active events, which the checks write and the state machine reads."""

import math

from ood_monitor.guard.clock import Clock
from ood_monitor.guard.events import Event, EventRecord, Response
from ood_monitor.guard.outputs import Notice


class ActiveEvents:
    """The events that are active now. Activating or clearing one does not change the mode.

    `records` has the latest record of each active event, in the order of their activation.
    `has_changed` is true if an event was added or removed since `take_new_records` was last called.
    """

    def __init__(self, responses: dict[Event, Response], clock: Clock) -> None:
        self.responses = responses
        self.records: dict[Event, EventRecord] = {}
        self.has_changed = False
        self._clock = clock
        self._expiry_times: dict[Event, float] = {}
        self._new_records: list[EventRecord] = []

    def raise_event(self, event: Event, description: str, duration: float = math.inf) -> None:
        """Activate `event` for `duration` seconds from now, by default until it is cleared."""
        self.add_record(EventRecord(event, description, duration))

    def add_record(self, record: EventRecord) -> None:
        """Activate the record's event or, if it is already active, replace its record and expiry.

        A newly active event sets `has_changed`, and is queued for `take_new_records`.
        """
        if record.event not in self.records:
            self._new_records.append(record)
            self.has_changed = True
        self.records[record.event] = record
        self._expiry_times[record.event] = self._clock.time + record.duration

    def clear_event(self, event: Event) -> None:
        """Deactivate `event` and set `has_changed`, if the event is active."""
        if event in self.records:
            del self.records[event]
            self.has_changed = True

    def clear_expired(self) -> None:
        """Clear each event whose duration has elapsed since it was last activated."""
        for event in list(self.records):
            if self._expiry_times[event] < self._clock.time:
                self.clear_event(event)

    def take_new_records(self) -> list[EventRecord]:
        """Remove and return the record of each activation since the last call, oldest first.

        Events that have been cleared again are included. Resets `has_changed`.
        """
        records, self._new_records = self._new_records, []
        self.has_changed = False
        return records

    def has_new_blocking_event(self) -> bool:
        """Return whether a BLOCK or LATCH event became active since `take_new_records`."""
        return any(self.responses[record.event] >= Response.BLOCK for record in self._new_records)

    def make_notice(self, record: EventRecord) -> Notice:
        """Return the record's event and detail together with the event's response."""
        return Notice(record.event, record.detail, self.responses[record.event])

    def list_by_severity(self) -> list[Notice]:
        """Return the active events: the strictest response first, and among equals the oldest."""
        notices = map(self.make_notice, self.records.values())
        return sorted(notices, key=lambda notice: -notice.response)
