"""Applies the rule-based checks to each state message, and aligns the messages into samples."""

import math
from collections.abc import Sequence

from ood_monitor.guard.active_events import ActiveEvents
from ood_monitor.guard.checks.plausibility import PlausibilityCheck
from ood_monitor.guard.checks.stamps import StampCheck
from ood_monitor.guard.checks.state_limits import StateLimitCheck
from ood_monitor.guard.clock import Clock
from ood_monitor.guard.events import TRANSIENT_EVENT_SECONDS, Event, EventRecord
from ood_monitor.guard.readings import Readings
from ood_monitor.model.envelope import Envelope
from ood_monitor.profile import Profile
from ood_monitor.signals.aligner import Aligner, ChannelFault
from ood_monitor.signals.samples import Samples

FAULT_EVENTS: dict[ChannelFault, Event] = {
    "non-finite": Event.STATE_NOT_FINITE,
    "stale": Event.STATE_STALE,
    "missing": Event.STATE_MISSING,
}


class StateValidator:
    """Owns the state checks, the latest `readings` and the `aligner`; activates their events."""

    def __init__(
        self, profile: Profile, envelope: Envelope, events: ActiveEvents, clock: Clock
    ) -> None:
        self.readings = Readings(profile, clock)
        self.aligner = Aligner(profile)
        self.stamps = StampCheck(profile)
        self.limits = StateLimitCheck(profile, envelope, self.readings)
        self._plausibility = PlausibilityCheck(profile, envelope, self.readings)
        self._events, self._clock = events, clock
        self._has_faults = False
        self._last_ros_time = self._last_steady_time = -math.inf
        self._simultaneous_value_count = 0
        # Twice the number of values that could have queued up without going stale.
        timings = zip(self.readings.timeouts, self.readings.periods, strict=True)
        self._max_simultaneous_values = 2 * sum(timeout / period for timeout, period in timings)

    def process_message(
        self, indices: Sequence[int], values: Sequence[float], stamp: float, ros_time: float
    ) -> Samples | None:
        """Check and store one state message. Return the sample that it completes, if any.

        Activates an event for each failed check, and marks implausible channels as faulty.
        """
        # First, or a late message would hide the gap before it.
        self.check_freshness()
        self._check_clock_progress(len(indices))
        self._last_ros_time = time = max(self._last_ros_time, ros_time)
        stamp_record = self.stamps.check_message(indices, stamp, time)
        if plausibility_record := self._plausibility.check_message(indices, values):
            self.readings.mark_faulty(plausibility_record.channels, "sensory")
        self.readings.update(indices, values, self.stamps.age)
        for record in stamp_record, plausibility_record, self.limits.check_readings():
            if record:
                self._events.add_record(record)
        sample = self.aligner.handle_state(time, indices, values)
        self.check_freshness()
        return sample

    def check_freshness(self) -> None:
        """Activate or clear the events for state channels that are missing, stale or not finite."""
        faults = self.aligner.get_channel_faults(self._clock.now)
        if faults or self._has_faults:
            self._has_faults = bool(faults)
            for fault, names in faults.items():
                record = EventRecord(FAULT_EVENTS[fault], channels=tuple(names))
                if fault == "stale":
                    ages, timeouts = self.aligner.get_stale_ages(self._clock.now)
                    record = record._replace(measured=ages, expected=timeouts)
                self._events.add_record(record)
            for fault in FAULT_EVENTS.keys() - faults.keys():
                self._events.clear_event(FAULT_EVENTS[fault])

    def handle_clock_jump(self, jump_seconds: float) -> None:
        """Restart the aligner's windows and the stamp baselines, and invalidate all readings.

        The robot's state may have jumped with the clock, as in a simulator reset.
        """
        self.aligner.restart_windows(jump_seconds)
        self.stamps.reset_baseline(jump_seconds)
        self.readings.invalidate_all()
        self._last_ros_time = -math.inf

    def reset_baseline(self) -> None:
        """Clear faulty and stuck channels; accept the current limit violations and delays."""
        self.readings.clear_faults()
        self.limits.reset_baseline()
        self.stamps.reset_baseline()
        self.stamps.stuck_channels.clear()

    def _check_clock_progress(self, value_count: int) -> None:
        """Count the values received at one steady time; activate CLOCK_FAULTY for too many.

        With a stopped clock no sample would ever be due, and nothing would go stale.
        """
        if self._clock.steady_time == self._last_steady_time:
            self._simultaneous_value_count += value_count
        else:
            self._simultaneous_value_count = 0
            self._last_steady_time = self._clock.steady_time
        if self._simultaneous_value_count > self._max_simultaneous_values:
            description = "state messages arrive, but the time does not advance"
            self._events.raise_event(Event.CLOCK_FAULTY, description, TRANSIENT_EVENT_SECONDS)
