"""Checks the sensors from which regret is measured, since a faulty one would hide any harm."""

import numpy as np

from ood_monitor.guard.readings import Readings
from ood_monitor.model.envelope import Envelope
from ood_monitor.profile import Profile
from ood_monitor.profile.regions import list_regions
from ood_monitor.signals.samples import Samples

# A reading that had noise in the recordings is frozen after this many seconds without a change, or
# after its topic's timeout if that is longer.
MIN_FROZEN_SECONDS = 1.0


class RegretSensorCheck:
    """Finds a sensor under a limit or a task error that an alarm blames, or that is frozen.

    The monitor reports no second alarm while one is active, so a later freeze is detected here.
    """

    def __init__(self, profile: Profile, envelope: Envelope, readings: Readings) -> None:
        names = {name for region in list_regions(profile) for name in region.channels}
        names.update(profile.guard.regret.task_error)
        # With neither, regret rests on the veto's margin, which depends on every channel.
        self._is_used = np.isin(readings.names, list(names or readings.names))
        self._has_noise = envelope.noise > 0
        self._max_unchanged_counts = profile.rate * np.maximum(
            readings.timeouts, MIN_FROZEN_SECONDS
        )
        self._unchanged_counts = np.zeros(len(profile.state))
        self._previous_state = np.full(len(profile.state), np.nan)
        self._readings = readings

    def handle_sample(self, sample: Samples) -> None:
        """Count the samples for which each reading has been unchanged under a nonzero command."""
        state = sample.state[0].copy()
        is_unchanged = state == self._previous_state
        self._unchanged_counts = (self._unchanged_counts + sample.applied[0].any()) * is_unchanged
        self._previous_state = state

    def find_faulty_sensor(self) -> str:
        """Return the first channel used for regret that is frozen or in `faulty_sensors`, or ""."""
        is_frozen = self._has_noise & (self._unchanged_counts > self._max_unchanged_counts)
        for index in np.flatnonzero(self._is_used):
            name: str = self._readings.names[index]
            if is_frozen[index] or name in self._readings.faulty_sensors:
                return name
        return ""
