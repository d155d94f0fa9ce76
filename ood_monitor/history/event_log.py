"""A gate's alarms, warnings, latches and shadow-mode totals, persisted across restarts."""

import json
import time
from collections.abc import Container
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from ood_monitor.utils.files import get_state_directory, write_atomically

FILE_SUFFIX = ".logbook"
# Bound the file's size: the number of entries, and of models whose shadow tally is kept.
MAX_ENTRY_COUNT = 500
MAX_MODEL_COUNT = 50


class ShadowTally(NamedTuple):
    """A model's operating hours in shadow mode, and the number of times it would have latched."""

    hours: float = 0.0
    stops: int = 0


class EventLogEntry(NamedTuple):
    """One logged event. `kind` is "alarm", "warning" or "latch", and `model` is a model digest.

    `time` and `end` are Unix seconds; `end` is None if the event is active or its end is unknown.
    """

    time: float
    end: float | None
    kind: str
    event: str
    text: str
    model: str
    shadow: bool


class EventLog:
    """One robot's event log, loaded from the state directory. A corrupt file reads as empty.

    `robot_id` distinguishes the robots that share this computer.
    """

    def __init__(self, robot_id: str) -> None:
        self._path = get_state_directory() / f"{quote(robot_id, safe='')}{FILE_SUFFIX}"
        self.entries, self._tallies = _read_log_file(self._path)
        self._open_events: set[str] = set()
        self.has_unsaved_changes = False

    def get_tally(self, model: str) -> ShadowTally:
        """Return the shadow-mode totals for the model digest `model`; zeros if it has none."""
        return self._tallies.get(model, ShadowTally())

    def add_to_tally(self, model: str, hours: float = 0.0, stops: int = 0) -> None:
        """Add shadow-mode `hours` and would-be `stops` to the totals for the digest `model`.

        Sets `has_unsaved_changes` only if `stops` is nonzero.
        """
        previous = self._tallies.pop(model, ShadowTally())
        self._tallies[model] = ShadowTally(previous.hours + hours, previous.stops + stops)
        self.has_unsaved_changes |= bool(stops)

    def open_entry(self, kind: str, event: str, text: str, model: str, shadow: bool) -> None:
        """Append an entry for `event` that starts now, closing that event's previous entry.

        Sets `has_unsaved_changes`. Beyond `MAX_ENTRY_COUNT` entries, evicts the oldest warning in
        the older half of the log, or else the oldest entry.
        """
        self.close_inactive_entries(self._open_events - {event})
        self.entries.append(EventLogEntry(time.time(), None, kind, event, text, model, shadow))
        if len(self.entries) > MAX_ENTRY_COUNT:
            # Evict a warning from the older half if there is one, and else the oldest entry.
            warnings = (
                entry for entry in self.entries[: MAX_ENTRY_COUNT // 2] if entry.kind == "warning"
            )
            self.entries.remove(next(warnings, self.entries[0]))
        self._open_events.add(event)
        self.has_unsaved_changes = True

    def close_inactive_entries(self, active_events: Container[str]) -> None:
        """End each open entry whose event is not in `active_events` at the current time.

        Sets `has_unsaved_changes` if an entry changes.
        """
        for event in [event for event in self._open_events if event not in active_events]:
            self._open_events.remove(event)
            indices = [index for index, entry in enumerate(self.entries) if entry.event == event]
            if indices:
                self.entries[indices[-1]] = self.entries[indices[-1]]._replace(end=time.time())
                self.has_unsaved_changes = True

    def take_snapshot(self) -> dict[str, Any]:
        """Return a copy of the log for `save_snapshot`, and clear `has_unsaved_changes`."""
        self.has_unsaved_changes = False
        return {
            "entries": self.entries[:],
            "tallies": dict([*self._tallies.items()][-MAX_MODEL_COUNT:]),
        }

    def save_snapshot(self, snapshot: dict[str, Any]) -> None:
        """Write `snapshot` to the log file atomically, from any thread.

        Raises OSError or InputError.
        """
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(self._path) as temporary_path:
            temporary_path.write_text(json.dumps(snapshot), encoding="utf-8")


def load_local_tally(model: str) -> ShadowTally:
    """Return the shadow-mode totals for the digest `model`, summed over all local logs."""
    tallies = [
        _read_log_file(path)[1].get(model, ShadowTally())
        for path in get_state_directory().glob(f"*{FILE_SUFFIX}")
    ]
    return ShadowTally(sum(tally.hours for tally in tallies), sum(tally.stops for tally in tallies))


def _read_log_file(path: Path) -> tuple[list[EventLogEntry], dict[str, ShadowTally]]:
    """Return a log file's entries and per-model tallies; empty if it is missing or corrupt."""
    try:
        saved = json.loads(path.read_bytes())
        tallies = {
            model: ShadowTally(float(hours), int(stops))
            for model, (hours, stops) in saved["tallies"].items()
        }
        return [EventLogEntry(*entry) for entry in saved["entries"]], tallies
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return [], {}
