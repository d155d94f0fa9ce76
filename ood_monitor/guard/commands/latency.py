"""Keeps the veto's state in step with the present when state messages are late or lost."""

import math
from bisect import bisect_left

import numpy as np

from ood_monitor.guard.clock import Clock
from ood_monitor.guard.commands.values import Values
from ood_monitor.guard.readings import Readings
from ood_monitor.profile import Profile
from ood_monitor.profile.regions import list_regions
from ood_monitor.signals.samples import Samples
from ood_monitor.signals.sources import select_trigger_channels
from ood_monitor.veto import Veto

# A message that is delayed by up to this fraction of a period is on time: training saw such jitter.
MAX_JITTER_FRACTION = 0.25
# A shorter interval between two samples, in periods, may be jitter on a topic without stamps.
MIN_GAP_PERIOD_COUNT = 2.5
# A message may be one timeout old on arrival, and the next may take another. Beyond that, the
# controller is blocked, and a prediction is too uncertain to justify any motion.
MAX_AGE_TIMEOUT_COUNT = 2
# Absorbs rounding errors in times, as a fraction of a period.
ROUNDING_FRACTION = 1e-3


class LatencyCompensator:
    """Pairs each sample with the commands of its own time, and rolls the veto on to the present.

    Times are clock times in seconds.
    """

    def __init__(self, veto: Veto, profile: Profile, readings: Readings, clock: Clock) -> None:
        self._veto, self._readings, self._clock = veto, readings, clock
        self._period = 1 / profile.rate
        self._max_age = MAX_AGE_TIMEOUT_COUNT * max(readings.timeouts)
        self._trigger_indices = [*map(readings.names.index, select_trigger_channels(profile))]
        limited_names = {name for region in list_regions(profile) for name in region.channels}
        # For each channel with a limit: how late its latest reading was, in seconds.
        self._delays = dict.fromkeys(map(readings.names.index, limited_names), 0.0)
        self._previous_reading_times = readings.measurement_times[:]
        self._command_times: list[float] = []
        self._commands: list[Values] = []
        self._sample: Samples | None = None
        self._sample_time = math.inf
        self._rolled_step_count = 0

    @property
    def is_outdated(self) -> bool:
        """Whether another sample has become overdue since the veto's state was last updated."""
        return self._count_overdue_samples() > self._rolled_step_count

    def record_command(self, command: Values) -> None:
        """Record that `command` is in force from now on."""
        times, commands, time = self._command_times, self._commands, self._clock.time
        if times and times[-1] == time:
            del times[-1], commands[-1]
        times.append(time)
        commands.append(command)
        while len(times) > 1 and times[1] < time - self._max_age:
            del times[0], commands[0]

    def retime_sample(self, sample: Samples) -> Samples:
        """Store a just completed `sample` as the latest; return the rows for the veto to observe.

        They are any lost samples and then this one, each with the command that was in force when it
        was measured, and with NaN for each state value that was not measured then.
        """
        now, previous_time = self._clock.time, self._sample_time
        self._sample_time, overdue_indices = self._review_readings()
        self._sample, self._rolled_step_count = sample, 0
        gap = min(self._sample_time - previous_time, self._max_age) / self._period
        lost_count = round(gap) - 1 if gap > MIN_GAP_PERIOD_COUNT else 0
        if self._sample_time == now and not (lost_count or overdue_indices):
            return sample
        if sample.restart[0]:
            lost_count, overdue_indices = 0, []
        retimed = Samples(np.repeat(sample.rows, lost_count + 1, axis=0), sample.state_count)
        retimed.state[:-1] = retimed.state[-1, overdue_indices] = math.nan
        retimed.applied[:] = self._list_commands(range(-lost_count, 1))
        return retimed

    def roll_forward(self) -> bool:
        """Advance the veto's state to the present. Return False if the latest sample is too old."""
        step_count = self._count_overdue_samples()
        is_predictable = self._clock.time - self._sample_time <= self._max_age
        if is_predictable and step_count > self._rolled_step_count:
            steps = range(self._rolled_step_count + 1, step_count + 1)
            self._veto.roll_forward(self._list_commands(steps))
        self._rolled_step_count = step_count
        return is_predictable

    def _count_overdue_samples(self) -> int:
        """Return the whole periods since the latest sample was measured; 0 within the jitter."""
        age = (self._clock.time - self._sample_time) / self._period
        return int(age + ROUNDING_FRACTION) if age > 1 + MAX_JITTER_FRACTION else 0

    def _review_readings(self) -> tuple[float, list[int]]:
        """Return when the new sample was measured, and the channels that repeat an overdue value.

        It is as old as the message that completed it, or as a limited channel that arrived late.
        Stores the reading times and delays for the next call.
        """
        now, period, readings = self._clock.time, self._period, self._readings
        times, previous_times = readings.measurement_times[:], self._previous_reading_times
        self._previous_reading_times = times
        if min(times) == now:
            self._delays = dict.fromkeys(self._delays, 0.0)
            return now, []
        for index in self._delays:
            if times[index] > previous_times[index]:
                # A punctual reading arrived at some time since the previous sample.
                self._delays[index] = now - times[index] - period
        trigger_time = max(times[index] for index in self._trigger_indices)
        age = max([now - trigger_time, *self._delays.values()])
        overdue_indices = [
            index
            for index, time in enumerate(times)
            if time <= previous_times[index]
            and trigger_time - time > (1 + MAX_JITTER_FRACTION) * readings.periods[index]
        ]
        return now - age if age > MAX_JITTER_FRACTION * period else now, overdue_indices

    def _list_commands(self, steps: range) -> list[Values]:
        """Return the command in force just before each of `steps`, in periods from the sample."""
        assert self._sample is not None
        # Where the gate sends no commands, the sample's own is all that is known.
        commands = self._commands or [self._sample.applied[0].tolist()]
        times = (self._sample_time + (step - ROUNDING_FRACTION) * self._period for step in steps)
        return [commands[max(bisect_left(self._command_times, time) - 1, 0)] for time in times]
