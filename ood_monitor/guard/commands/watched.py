"""A command that doesn't pass through the gate, and is read as an input to the detectors."""

import math
from collections.abc import Iterable

from ood_monitor.guard.active_events import ActiveEvents
from ood_monitor.guard.clock import Clock
from ood_monitor.guard.commands.values import Values
from ood_monitor.guard.events import TRANSIENT_EVENT_SECONDS, Event, EventRecord
from ood_monitor.profile import Profile
from ood_monitor.signals.aligner import Aligner
from ood_monitor.signals.sources import is_stopped_by_silence


class WatchedCommand:
    """Collects the command's channels. The detectors need them all, so the gate waits for them."""

    def __init__(
        self, profile: Profile, aligner: Aligner, events: ActiveEvents, clock: Clock
    ) -> None:
        self._names, self._aligner = list(profile.command), aligner
        self._events, self._clock = events, clock
        self._values = [0.0 if is_stopped_by_silence(profile) else math.nan] * len(self._names)
        self._check_complete()

    def update_channels(self, entries: Iterable[tuple[int, float]]) -> Values | None:
        """Store (channel index, value) pairs. Return the whole command, or None until it is known.

        A whole command is also passed to the aligner. Updates the event COMMAND_MISSING; a
        non-finite value is dropped, and activates COMMAND_INVALID if its channel was known.
        """
        for index, value in entries:
            if math.isfinite(value):
                self._values[index] = value
            elif not math.isnan(self._values[index]):
                detail = f"{self._names[index]} is {value}"
                self._events.raise_event(Event.COMMAND_INVALID, detail, TRANSIENT_EVENT_SECONDS)
        if not self._check_complete():
            return None
        self._aligner.handle_command(self._clock.now, self._values, self._values, False)
        return self._values[:]

    def _check_complete(self) -> bool:
        """Return whether every channel is known, and activate or clear COMMAND_MISSING."""
        pairs = zip(self._names, self._values, strict=True)
        if missing := tuple(name for name, value in pairs if math.isnan(value)):
            self._events.add_record(EventRecord(Event.COMMAND_MISSING, channels=missing))
        else:
            self._events.clear_event(Event.COMMAND_MISSING)
        return not missing
