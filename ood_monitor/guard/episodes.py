"""Turns the gate's events into alarms with a start and an end, for replay and the Python API."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ood_monitor.guard.events import Event, EventRecord
from ood_monitor.protocol.alarm import Alarm

# The detector name that reports give each event. The monitor's alarms name their own detector.
RULE_NAMES = {
    Event.STATE_STALE: "stale",
    Event.STAMPS_STUCK: "stale",
    Event.STAMPS_BEHIND: "stale",
    Event.CONTROLLER_SILENT: "stale",
    Event.STATE_NOT_FINITE: "non-finite",
    Event.COMMAND_INVALID: "non-finite",
    Event.STATE_IMPLAUSIBLE: "implausible",
    Event.LIMIT_CROSSED: "limit",
    Event.LIMIT_AHEAD: "stopping",
    Event.STOPS_WORSE: "stopping",
}
DEFAULT_DESCRIPTIONS = {Event.STATE_STALE: "silent", Event.STATE_NOT_FINITE: "not finite"}
SENSOR_EVENTS = (Event.STATE_STALE, Event.STATE_NOT_FINITE, Event.STAMPS_STUCK, Event.STAMPS_BEHIND)


@dataclass
class _OpenEpisode:
    alarm: Alarm
    latest_record: EventRecord
    end_time: float


class EpisodeTracker:
    """Tracks episodes: the intervals during which one of `events` is continuously active."""

    def __init__(self, events: set[Event]) -> None:
        self._tracked_events = events
        self._open_episodes: dict[Event, _OpenEpisode] = {}

    @property
    def has_open_episodes(self) -> bool:
        """Whether an episode has started and not ended."""
        return bool(self._open_episodes)

    def update(
        self,
        active_events: Mapping[Event, EventRecord],
        time: float,
        sample_number: int,
        monitor_alarms: Mapping[Event, Alarm],
    ) -> tuple[list[Alarm], list[tuple[Event, Alarm]]]:
        """Open and close episodes to match `active_events` at `time`; return (started, ended).

        `started` has alarms, and `ended` (event, alarm) pairs. An event with an entry in
        `monitor_alarms` is described by that alarm, not by its record.
        """
        started, ended = [], []
        for event, episode in list(self._open_episodes.items()):
            record = active_events.get(event)
            # An event with a duration outlasts its condition, which held until the last renewal.
            is_renewed = record is not None and record is not episode.latest_record
            if is_renewed or episode.latest_record.duration == math.inf:
                episode.end_time = time
            if record is None:
                ended.append(self._close_episode(event))
            else:
                episode.latest_record = record
        for event, record in active_events.items():
            if event in self._tracked_events and event not in self._open_episodes:
                if event in monitor_alarms:
                    alarm = replace(monitor_alarms[event], time=time, end=time)
                else:
                    alarm = _convert_to_alarm(record, time, sample_number)
                started.append(alarm)
                self._open_episodes[event] = _OpenEpisode(alarm, record, time)
        return started, ended

    def close_all(self) -> list[tuple[Event, Alarm]]:
        """End every open episode, and return each one's event and alarm."""
        return [self._close_episode(event) for event in list(self._open_episodes)]

    def _close_episode(self, event: Event) -> tuple[Event, Alarm]:
        """Remove the event's open episode, and return its alarm with the end time filled in."""
        episode = self._open_episodes.pop(event)
        return event, replace(episode.alarm, end=episode.end_time)


def _convert_to_alarm(record: EventRecord, time: float, sample_number: int) -> Alarm:
    """Return an alarm that describes `record`, and starts and ends at `time`."""
    event, unknown_values = record.event, (None,) * len(record.channels)
    return Alarm(
        time=time,
        sample=sample_number,
        detector=RULE_NAMES.get(event, event.value),
        channels=record.channels,
        change=record.description or DEFAULT_DESCRIPTIONS.get(event, event.value),
        onset=time,
        origin="sensory" if event in SENSOR_EVENTS else "unknown",
        end=time,
        measured=record.measured or unknown_values,
        expected=record.expected or unknown_values,
    )
