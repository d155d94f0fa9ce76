"""Detects old data: header stamps must advance, and keep pace with their messages' arrival.

Only changes in the offset between stamp and arrival count, so the clocks need not be synchronized.
"""

import math
from collections.abc import Sequence

from ood_monitor.guard.events import Event, EventRecord
from ood_monitor.profile import Profile
from ood_monitor.signals.sources import get_topic_settings
from ood_monitor.signals.stamps import StampClock


class StampCheck:
    """Checks the header stamps of state messages.

    `age` is the latest message's delay on arrival in seconds, relative to the fastest message.
    `stuck_channels` has the names whose stamps were found stuck since the last reset, also by an
    earlier gate. Their stamps must advance, whereas stamps that never did count as absent.
    """

    def __init__(self, profile: Profile) -> None:
        self.age = 0.0
        self.stuck_channels: set[str] = set()
        self._names = list(profile.state)
        self._topics = [get_topic_settings(profile, name) for name in profile.state]
        # By channel index, not by topic: each publisher of a subset of joints has its own clock.
        self._clocks: dict[int, StampClock] = {}

    def check_message(
        self, indices: Sequence[int], stamp: float, arrival_time: float
    ) -> EventRecord | None:
        """Return a STAMPS_STUCK or STAMPS_BEHIND record if either exceeds the timeout, else None.

        Updates `age` and the publisher's clock, and adds stuck channels to `stuck_channels`.
        """
        self.age = 0.0
        topic = self._topics[indices[0]]
        if not (stamp and topic.stamps and math.isfinite(stamp)):
            return None
        if (clock := self._clocks.get(indices[0])) is None:
            clock = StampClock(topic.timeout)
            self._clocks.update(dict.fromkeys(indices, clock))
        stuck_seconds, self.age = clock.record_stamp(stamp, arrival_time)
        if stuck_seconds > topic.timeout:
            event = Event.STAMPS_STUCK
            description = f"the stamp has not advanced for {stuck_seconds:.2f} s"
        elif math.isnan(clock.lag) and self._names[indices[0]] in self.stuck_channels:
            event = Event.STAMPS_STUCK
            description = "the stamp has not advanced since before the restart"
        elif self.age > topic.timeout:
            event = Event.STAMPS_BEHIND
            description = f"messages come {self.age:.2f} s later than before"
        else:
            return None
        channels = tuple(self._names[index] for index in indices)
        if event is Event.STAMPS_STUCK:
            self.stuck_channels.update(channels)
        return EventRecord(event, description, topic.timeout, channels)

    def continue_from(self, predecessor: "StampCheck") -> None:
        """Share the per-publisher stamp clocks of `predecessor`, a replaced gate's check."""
        self._clocks = predecessor._clocks

    def get_publisher_time(self, index: int, ros_time: float) -> float:
        """Return `ros_time` on the clock that stamps channel `index`; NaN if it has no stamps."""
        return ros_time - self._clocks[index].lag if index in self._clocks else math.nan

    def reset_baseline(self, jump_seconds: float = 0.0) -> None:
        """Accept the current delays as normal, after the gate's clock jumped by `jump_seconds`."""
        for clock in set(self._clocks.values()):
            clock.reset_lag(jump_seconds)
