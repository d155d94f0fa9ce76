import pytest
from support.gate import make_profile

from ood_monitor.guard.active_events import ActiveEvents
from ood_monitor.guard.clock import Clock
from ood_monitor.guard.events import DEFAULT_RESPONSES, Event, EventRecord


@pytest.fixture
def events():
    return ActiveEvents(DEFAULT_RESPONSES, Clock(make_profile()))


def test_only_adding_or_removing_an_event_counts_as_a_change(events):
    events.clear_event(Event.ALARM)
    assert events.has_changed is False
    events.raise_event(Event.ALARM, "first")
    assert events.has_changed
    assert events.take_new_records() == [EventRecord(Event.ALARM, "first")]
    events.raise_event(Event.ALARM, "second")
    assert events.has_changed is False and events.take_new_records() == []
    assert events.records == {Event.ALARM: EventRecord(Event.ALARM, "second")}
    events.clear_event(Event.ALARM)
    assert events.has_changed and events.records == {}


@pytest.mark.parametrize(
    ("event", "is_blocking"),
    [(Event.CONTROLLER_SILENT, False), (Event.CLOCK_PAUSED, True), (Event.ALARM, True)],
)
def test_blocking_event_is_new_until_the_records_are_taken(events, event, is_blocking):
    events.raise_event(event, "")
    assert events.has_new_blocking_event() == is_blocking
    events.take_new_records()
    assert not events.has_new_blocking_event()
