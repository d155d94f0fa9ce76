"""The latest value of each state channel, its age, and whether it can be trusted."""

import math
from collections.abc import Iterable, Mapping, Sequence

from ood_monitor.guard.clock import Clock
from ood_monitor.profile import Profile
from ood_monitor.signals.sources import get_topic_settings

# A reading counts as recent for this many periods of its topic. The topic's timeout is too long
# for that, since an arm moves far from a position that old.
RECENT_PERIOD_COUNT = 3
# A lower bound on that time, since a fast topic's delivery jitter exceeds its period.
MIN_RECENT_SECONDS = 0.03
# An alarm's deviations describe the motion at that moment, so they expire after this many seconds.
ALARM_DEVIATION_SECONDS = 0.5


class Readings:
    """The latest state readings. Each list is indexed by state channel; times are in seconds.

    `latest` has the last finite values, and `measurement_times` the clock time of each.
    `faulty_channels` has the names that alarms and checks reported, and `untrusted_channels` those
    of them whose sensor may be at fault. `faulty_sensors` has those whose sensor was blamed.
    """

    def __init__(self, profile: Profile, clock: Clock) -> None:
        topics = [get_topic_settings(profile, name) for name in profile.state]
        self.names = list(profile.state)
        self.latest = [math.nan] * len(topics)
        self.measurement_times = [-math.inf] * len(topics)
        self.periods = [1 / (topic.rate or profile.rate) for topic in topics]
        self.max_recent_ages = [
            max(RECENT_PERIOD_COUNT * period, MIN_RECENT_SECONDS) for period in self.periods
        ]
        self.timeouts = [topic.timeout for topic in topics]
        self.faulty_channels: set[str] = set()
        self.untrusted_channels: set[str] = set()
        self.faulty_sensors: set[str] = set()
        self._alarm_deviations: Mapping[str, float] = {}
        self._alarm_time = -math.inf
        self._clock = clock

    def update(self, indices: Sequence[int], values: Sequence[float], age: float) -> None:
        """Store `values` measured `age` seconds ago. A non-finite one invalidates its channel."""
        latest, measurement_times = self.latest, self.measurement_times
        time = self._clock.time - age
        for index, value in zip(indices, values, strict=True):
            if math.isfinite(value):
                latest[index], measurement_times[index] = value, time
            else:
                measurement_times[index] = -math.inf

    def invalidate_all(self) -> None:
        """Make every channel's reading infinitely old, until its next update."""
        self.measurement_times[:] = [-math.inf] * len(self.measurement_times)

    def get_age(self, index: int) -> float:
        """Return the seconds since channel `index` was measured; infinity if it is invalid."""
        return self._clock.time - self.measurement_times[index]

    def is_recent(self, index: int) -> bool:
        """Return whether channel `index` was measured within the last few periods of its topic."""
        return self.get_age(index) <= self.max_recent_ages[index]

    def mark_faulty(self, channels: Iterable[str], origin: str) -> None:
        """Record a fault in `channels`, whose `origin` is "sensory", "semantic" or "unknown"."""
        self.faulty_channels.update(channels)
        if origin != "semantic":
            self.untrusted_channels.update(channels)
        if origin == "sensory":
            self.faulty_sensors.update(channels)

    def record_alarm_deviations(self, deviations: Mapping[str, float]) -> None:
        """Store a new alarm's measured less expected value, by channel name."""
        self._alarm_deviations, self._alarm_time = deviations, self._clock.time

    def get_alarm_deviation(self, index: int) -> float:
        """Return the deviation of channel `index` in an alarm that has just begun, and else 0."""
        is_recent = self._clock.time - self._alarm_time <= ALARM_DEVIATION_SECONDS
        return self._alarm_deviations.get(self.names[index], 0.0) * is_recent

    def clear_faults(self) -> None:
        """Forget all faults that `mark_faulty` recorded."""
        self.faulty_channels.clear()
        self.untrusted_channels.clear()
        self.faulty_sensors.clear()
