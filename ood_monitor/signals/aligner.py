"""Converts arrivals to numbered samples, identically for a live robot and for a recording."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ood_monitor.profile import Profile
from ood_monitor.signals import alignment as kernel
from ood_monitor.signals.arrivals import Arrivals, Dropout
from ood_monitor.signals.samples import INTERVENED_COLUMN, FloatArray, Samples, get_row_width
from ood_monitor.signals.sources import (
    get_topic_settings,
    is_stopped_by_silence,
    select_trigger_channels,
)

ChannelFault = Literal["missing", "stale", "non-finite"]
# The weight of an assumed source rate, in intervals: low, so that measurements soon replace it.
ASSUMED_RATE_INTERVAL_COUNT = 8
# The entries of the timing array that move with a clock jump.
_TIMESTAMP_FIELDS = [
    kernel.NOW,
    kernel.FRESH_UNTIL,
    kernel.LAST_SAMPLE_TIME,
    kernel.LAST_TRIGGER_TIME,
]


class Aligner:
    """Resamples asynchronous state and command messages to rows at the profile's rate.

    Arrivals of one state topic trigger the samples; other channels hold their latest value. A
    sample contains the commands that were active before its state arrived. No sample is produced
    while any state channel is missing, stale or non-finite, and the next one has its restart flag
    set. `latest_state` is a live view of the state values. Times are in seconds.
    """

    def __init__(self, profile: Profile) -> None:
        self._channel_names = [*profile.state, *profile.command]
        self._state_count = len(profile.state)
        self._row_width = get_row_width(len(profile.state), len(profile.command))
        trigger_channels = select_trigger_channels(profile)
        self._channel_table = channel_table = np.zeros(
            (kernel.CHANNEL_FIELD_COUNT, len(self._channel_names))
        )
        channel_table[kernel.RECEIVED_TIME] = -np.inf
        topics = [get_topic_settings(profile, name) for name in self._channel_names]
        channel_table[kernel.MEAN_HOLD_COUNT] = [
            profile.rate / (topic.rate or profile.rate) for topic in topics
        ]
        channel_table[kernel.TIMEOUT] = [topic.timeout for topic in topics]
        channel_table[kernel.IS_TRIGGER] = [
            name in trigger_channels for name in self._channel_names
        ]
        self._timing = timing = np.zeros(kernel.TIMING_FIELD_COUNT)
        source_rate = get_topic_settings(profile, trigger_channels[0]).rate
        timing[kernel.PERIOD] = 1 / profile.rate
        timing[kernel.MEAN_TRIGGER_INTERVAL] = 1 / (source_rate or profile.rate)
        # A rate from the profile gets full weight at once; an assumed rate adapts quickly.
        timing[kernel.INTERVAL_COUNT] = np.inf if source_rate else ASSUMED_RATE_INTERVAL_COUNT
        timing[kernel.ZERO_ON_COMMAND_TIMEOUT] = is_stopped_by_silence(profile)
        timing[_TIMESTAMP_FIELDS] = -np.inf
        timing[kernel.RESTART_PENDING] = 1
        self._clear_dropout()
        self.latest_state: FloatArray = channel_table[kernel.LATEST_VALUE, : self._state_count]
        self._applied_command = channel_table[kernel.LATEST_VALUE, self._state_count :]
        self._command_times = channel_table[kernel.RECEIVED_TIME, self._state_count :]
        self._requested_command = np.zeros(len(profile.command))
        self._intervened = False
        self._arrival_times, self._arrival_starts = np.zeros(1), np.zeros(2, dtype=np.int64)
        self._row_buffer = np.empty((1, self._row_width))
        # Trigger JIT compilation now, so that it does not delay the first live message.
        times, starts = self._arrival_times, self._arrival_starts
        self._run_kernel(Arrivals(times[:0], starts, starts, times), 0, self._row_buffer)

    def handle_state(self, now: float, indices: ArrayLike, values: ArrayLike) -> Samples | None:
        """Store one message's state values, and return the sample that they complete, if any.

        `indices` are the state channels that `values` belong to.
        """
        channels = np.array(indices, dtype=np.int64)
        value_array = np.array(values, dtype=np.float64)
        if channels.shape != value_array.shape:
            raise ValueError(f"{value_array.size} values for {channels.size} channels")
        self._arrival_times[0], self._arrival_starts[1] = now, len(channels)
        arrival = Arrivals(self._arrival_times, self._arrival_starts, channels, value_array)
        _, row_count = self._run_kernel(arrival, 0, self._row_buffer)
        if not row_count:
            return None
        sample = Samples(self._row_buffer.copy(), self._state_count)
        if self._intervened:
            sample.rows[0, INTERVENED_COLUMN] = 1
            sample.requested[0] = self._requested_command
        if self._timing[kernel.DROPOUT_START] < np.inf:
            self._clear_dropout()
        return sample

    def handle_command(
        self, now: float, requested: ArrayLike, applied: ArrayLike, intervened: bool
    ) -> None:
        """Store `applied`, which must be finite, as the command that is active from `now` on.

        If `intervened`, later samples are flagged so, and also record `requested`, with `applied`
        in place of its non-finite values.
        """
        self._applied_command[:] = applied
        self._command_times[:] = now
        self._intervened = intervened
        if intervened:
            self._requested_command = np.where(np.isfinite(requested), requested, applied)

    def get_channel_faults(self, now: float) -> dict[ChannelFault, list[str]]:
        """Return the names of the missing, stale and non-finite state channels, keyed by fault."""
        if now <= self._timing[kernel.FRESH_UNTIL]:
            return {}
        received_times, timeout = self._channel_table[
            [kernel.RECEIVED_TIME, kernel.TIMEOUT], : self._state_count
        ]
        channels_by_fault: dict[ChannelFault, list[str]] = {
            "missing": self._select_names(received_times == -np.inf),
            "stale": self._select_names(
                (received_times > -np.inf) & (now > received_times + timeout)
            ),
            "non-finite": self._select_names(~np.isfinite(self.latest_state)),
        }
        return {cause: names for cause, names in channels_by_fault.items() if names}

    def get_stale_ages(self, now: float) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Return the ages of the stale state channels, and their timeouts, in seconds."""
        received_times, timeout = self._channel_table[
            [kernel.RECEIVED_TIME, kernel.TIMEOUT], : self._state_count
        ]
        stale = (received_times > -np.inf) & (now > received_times + timeout)
        return tuple((now - received_times[stale]).tolist()), tuple(timeout[stale].tolist())

    def restart_windows(self, jump_seconds: float = 0.0) -> None:
        """Set the next sample's restart flag, and add `jump_seconds` to every stored time.

        The shift excludes a clock jump from the channels' ages.
        """
        self._channel_table[kernel.RECEIVED_TIME] += jump_seconds
        self._timing[_TIMESTAMP_FIELDS] += jump_seconds
        self._timing[kernel.RESTART_PENDING] = 1

    def process_arrivals(self, arrivals: Arrivals) -> Iterator[Samples | Dropout]:
        """Yield the samples and completed dropouts in a block of recorded arrivals, in order.

        Channel indices count the state channels first, then the command channels.
        """
        rows = np.empty((len(arrivals.times), self._row_width))
        arrival_index = yielded_count = written_count = 0
        while arrival_index < len(arrivals.times):
            arrival_index, row_count = self._run_kernel(
                arrivals, arrival_index, rows[written_count:]
            )
            written_count += row_count
            if (
                row_count
                and self._timing[kernel.DROPOUT_START] < np.inf
                and not self._timing[kernel.RESTART_PENDING]
            ):
                if written_count - 1 > yielded_count:
                    yield Samples(rows[yielded_count : written_count - 1], self._state_count)
                yielded_count = written_count - 1
                yield from self.flush_dropout()
        if written_count > yielded_count:
            # Copy, so that a caller that keeps the samples does not keep the whole buffer alive.
            yield Samples(rows[yielded_count:written_count].copy(), self._state_count)

    def flush_dropout(self) -> Iterator[Dropout]:
        """Yield the dropout in progress, if there is one, and clear it."""
        start_time, end_time = self._timing[[kernel.DROPOUT_START, kernel.NOW]].tolist()
        if start_time == np.inf:
            return
        faults = self._channel_table[kernel.FAULT]
        pause_start, pause_end = self._timing[[kernel.PAUSE_START, kernel.PAUSE_END]].tolist()
        max_timeout = self._channel_table[kernel.TIMEOUT, : self._state_count].max()
        if (faults == kernel.NON_FINITE).any():
            yield Dropout(
                start_time,
                end_time,
                "non-finite",
                tuple(self._select_names(faults == kernel.NON_FINITE)),
            )
        elif pause_start <= start_time and end_time - pause_end <= max_timeout:
            yield Dropout(pause_start, end_time, "gap")
        else:
            yield Dropout(
                start_time, end_time, "stale", tuple(self._select_names(faults == kernel.STALE))
            )
        self._clear_dropout()

    def get_missing_channels(self) -> list[str]:
        """Return the names of the state and command channels that have not received a value."""
        return self._select_names(self._channel_table[kernel.RECEIVED_TIME] == -np.inf)

    def _run_kernel(
        self, arrivals: Arrivals, start_index: int, rows: FloatArray
    ) -> tuple[int, int]:
        """Align `arrivals` from `start_index` on, updating the aligner's state arrays.

        Writes completed samples to `rows`, and returns (next arrival index, rows written). Stops
        early after a sample that ends a dropout.
        """
        entries = arrivals.times, arrivals.starts, arrivals.channels, arrivals.values
        return kernel.align_arrivals(
            *entries, start_index, self._state_count, self._channel_table, self._timing, rows
        )

    def _clear_dropout(self) -> None:
        """Discard the dropout in progress: reset its start times and the channels' fault codes."""
        self._channel_table[kernel.FAULT] = 0
        self._timing[kernel.DROPOUT_START] = self._timing[kernel.PAUSE_START] = np.inf

    def _select_names(self, mask: ArrayLike) -> list[str]:
        """Return the names of the channels for which `mask` is true."""
        return [self._channel_names[index] for index in np.flatnonzero(mask)]
