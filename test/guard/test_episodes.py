from dataclasses import replace

import pytest

from ood_monitor.guard.episodes import EpisodeTracker
from ood_monitor.guard.events import TRANSIENT_EVENT_SECONDS, Event, EventRecord
from ood_monitor.protocol.alarm import Alarm

MONITOR_ALARM = Alarm(0.5, 3, "pedm", ("p",), "offset", 0.25, "sensory", 0.5, (1,), (0,))


def map_by_event(*records):
    """Return `records` keyed by their events, like the gate's active events."""
    return {record.event: record for record in records}


@pytest.mark.parametrize(
    ("event", "detector", "change", "origin"),
    [
        (Event.STATE_STALE, "stale", "silent", "sensory"),
        (Event.STATE_NOT_FINITE, "non-finite", "not finite", "sensory"),
        (Event.CONTROLLER_SILENT, "stale", "controller silent", "unknown"),
        (Event.VERDICT_LATE, "verdict late", "verdict late", "unknown"),
    ],
)
def test_event_without_a_duration_is_one_episode_until_it_is_cleared(
    event, detector, change, origin
):
    tracker, active_events = (
        EpisodeTracker({event}),
        map_by_event(EventRecord(event, channels=("p", "q"))),
    )
    alarm = Alarm(1, 7, detector, ("p", "q"), change, 1, origin, 1, (None, None), (None, None))
    assert tracker.update(active_events, 1, 7, {Event.ALARM: MONITOR_ALARM}) == ([alarm], [])
    assert tracker.update(active_events, 2, 8, {}) == ([], []) and tracker.has_open_episodes
    assert tracker.update({}, 3, 9, {}) == ([], [(event, replace(alarm, end=3))])
    assert not tracker.has_open_episodes and tracker.close_all() == []


@pytest.mark.parametrize("renewal_count", [0, 2])
def test_transient_events_episode_ends_at_its_last_renewal_and_keeps_its_first_values(
    renewal_count,
):
    tracker = EpisodeTracker({Event.LIMIT_CROSSED})
    for time in range(1, renewal_count + 2):
        active_events = map_by_event(
            EventRecord(
                Event.LIMIT_CROSSED, "over", TRANSIENT_EVENT_SECONDS, ("p",), (time,), (0.5,)
            )
        )
        tracker.update(active_events, time, 7, {})
    tracker.update(active_events, 8, 8, {})
    alarm = Alarm(1, 7, "limit", ("p",), "over", 1, "unknown", 1 + renewal_count, (1,), (0.5,))
    assert tracker.update({}, 9, 9, {}) == ([], [(Event.LIMIT_CROSSED, alarm)])


def test_monitors_alarm_keeps_its_description_and_takes_the_gates_times():
    tracker = EpisodeTracker({Event.ALARM})
    active_events = map_by_event(
        EventRecord(Event.COMMAND_LIMITED), EventRecord(Event.ALARM, "text")
    )
    assert tracker.update(active_events, 1, 7, {Event.ALARM: MONITOR_ALARM})[0] == [
        replace(MONITOR_ALARM, time=1, end=1)
    ]
    tracker.update(active_events, 2, 8, {})
    assert tracker.close_all() == [(Event.ALARM, replace(MONITOR_ALARM, time=1, end=2))]
    assert tracker.update(active_events, 3, 9, {})[0][0].change == "text"


def test_events_that_overlap_are_episodes_of_their_own():
    tracker = EpisodeTracker(set(Event))
    stale, late = EventRecord(Event.STATE_STALE), EventRecord(Event.VERDICT_LATE)
    assert [alarm.detector for alarm in tracker.update(map_by_event(stale, late), 1, 0, {})[0]] == [
        "stale",
        "verdict late",
    ]
    assert [event for event, _ in tracker.update(map_by_event(late), 2, 0, {})[1]] == [stale.event]
    assert [(event, alarm.end) for event, alarm in tracker.close_all()] == [(late.event, 2)]
