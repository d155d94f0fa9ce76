"""Streaming statistics of each recorded channel, in memory that doesn't grow with the data."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ood_monitor.profile.channels import ANGLE_PERIODS
from ood_monitor.signals.angles import wrap_differences
from ood_monitor.signals.arrivals import Arrivals
from ood_monitor.signals.samples import FloatArray
from ood_monitor.signals.sources import MIN_TIMEOUT_SECONDS
from ood_monitor.signals.stamps import StampClock

# A channel with more distinct values than this is treated as continuous.
MAX_DISCRETE_VALUE_COUNT = 5
# For the drift test, a run is downsampled to between this many points and twice as many.
MIN_DRIFT_POINT_COUNT = 64
# A shorter run may be a single move, which is monotonic whatever the channel.
MIN_DRIFT_RUN_SECONDS = 20
# In meters or radians: no joint moves this far and back in consecutive readings.
MIN_JUMP_SIZE = 0.05
# A channel with a smaller fraction of finite readings is too incomplete to monitor.
MIN_FINITE_FRACTION = 0.9
# The bin edges, in seconds, of the histogram of gaps between messages.
_GAP_BIN_EDGES = np.geomspace(1e-6, 1e6, 241)


class ChannelStatistics:
    """Statistics of one channel's values and arrival times, accumulated over several runs."""

    def __init__(self) -> None:
        self.count = self.finite_count = 0
        self.low, self.high = math.inf, -math.inf
        # The range after a median filter, which removes outliers of one or two readings.
        self.filtered_range = math.inf, -math.inf
        self.clipped_square_sum = 0.0
        self.is_integer = True
        # No longer updated once it has more than MAX_DISCRETE_VALUE_COUNT values.
        self.distinct_values: set[float] = set()
        self.change_count = self.increase_count = 0
        self.total_variation = 0.0
        # Steps larger than MIN_JUMP_SIZE, and those of them that the next step reverses.
        self.jump_count = self.reversed_jump_count = 0
        # For each kind of angle: the large steps that are about whole turns, and the other ones.
        self.wrap_counts = dict.fromkeys(ANGLE_PERIODS, 0)
        self.non_wrap_counts = dict.fromkeys(ANGLE_PERIODS, 0)
        # For each run that is long enough: whether the value moved steadily in one direction.
        self.drift_by_run: list[bool] = []
        # The longest gap between messages that followed a nonzero value.
        self.max_hold_seconds = 0.0
        self.stamps = StampStatistics()
        # By histogram bin, the longest gap that followed a nonzero value.
        self._max_hold_seconds_by_bin = np.zeros(len(_GAP_BIN_EDGES) + 1)
        self._gap_counts = np.zeros(len(_GAP_BIN_EDGES) + 1)
        self._gap_seconds = np.zeros(len(_GAP_BIN_EDGES) + 1)
        self._start_run()

    def _start_run(self) -> None:
        """Clear the previous readings, the downsampled values and the duration of the run."""
        self._last_time: FloatArray = np.empty(0)
        self._last_value: FloatArray = np.empty(0)
        self._recent_values: FloatArray = np.empty(0)
        self._downsampled: FloatArray = np.empty(0)
        self._downsampling_stride: int = 1
        self._run_seconds: float = 0.0

    @property
    def is_constant(self) -> bool:
        """Whether all finite values are equal."""
        return self.low == self.high

    @property
    def is_often_non_finite(self) -> bool:
        """Whether fewer than MIN_FINITE_FRACTION of the values are finite."""
        return self.finite_count < MIN_FINITE_FRACTION * self.count

    @property
    def span(self) -> float:
        """The maximum minus the minimum of the finite values."""
        return self.high - self.low

    @property
    def active_seconds(self) -> float:
        """The total time for which messages were arriving, excluding outages."""
        return float(self._gap_seconds[self._select_regular_gap_bins()].sum())

    @property
    def rate(self) -> float | None:
        """The message rate in Hz, excluding outages, or None if it can't be measured."""
        seconds = self.active_seconds
        gap_count = float(self._gap_counts[self._select_regular_gap_bins()].sum())
        return gap_count / seconds if seconds else None

    @property
    def max_gap_seconds(self) -> float:
        """The approximate longest gap between messages, excluding outages."""
        bins = self._select_regular_gap_bins()
        means = self._gap_seconds[bins] / np.maximum(self._gap_counts[bins], 1)
        return float(means.max())

    @property
    def max_nonzero_gap_seconds(self) -> float:
        """The longest gap between messages that followed a nonzero value, excluding outages."""
        return float(self._max_hold_seconds_by_bin[self._select_regular_gap_bins()].max())

    def add_readings(self, times: FloatArray, values: FloatArray) -> None:
        """Accumulate the current run's next `values`, which arrived at `times` in seconds."""
        self.count += len(values)
        gaps = np.diff(np.concatenate([self._last_time, times]))
        held_values = np.concatenate([self._last_value, values])[: len(gaps)]
        hold_seconds = gaps[: len(held_values)][held_values != 0]
        self.max_hold_seconds = float(hold_seconds.max(initial=self.max_hold_seconds))
        hold_bins = np.searchsorted(_GAP_BIN_EDGES, hold_seconds)
        np.maximum.at(self._max_hold_seconds_by_bin, hold_bins, hold_seconds)
        gaps = gaps[gaps >= 0]
        bins = np.searchsorted(_GAP_BIN_EDGES, gaps)
        self._gap_counts += np.bincount(bins, minlength=len(self._gap_counts))
        self._gap_seconds += np.bincount(bins, gaps, len(self._gap_counts))
        self._last_time = times[-1:]
        self._run_seconds += gaps.sum()
        values = values[np.isfinite(values)]
        if len(values):
            with np.errstate(over="ignore"):
                self._add_finite_values(values)

    def end_run(self) -> None:
        """Record whether the current run drifted in one direction, and start a new run."""
        point_count = len(self._downsampled)
        if self._run_seconds >= MIN_DRIFT_RUN_SECONDS and point_count >= MIN_DRIFT_POINT_COUNT:
            means = self._downsampled[: point_count // 16 * 16].reshape(16, -1).mean(axis=1)
            steps = np.diff(means)
            follows_trend = steps * np.sign(steps.sum()) > abs(steps.mean()) / 10
            self.drift_by_run.append(
                bool(follows_trend.mean() > 0.8 and abs(steps.sum()) > 0.9 * abs(steps).sum())
            )
        self.stamps.end_run()
        self._start_run()

    def _add_finite_values(self, values: FloatArray) -> None:
        """Add a non-empty block of finite `values` to the range, step, outlier and drift data."""
        stride = self._downsampling_stride
        self._downsampled = np.concatenate(
            [self._downsampled, values[-self.finite_count % stride :: stride]]
        )
        while len(self._downsampled) >= 2 * MIN_DRIFT_POINT_COUNT:
            self._downsampled = self._downsampled[::2]
            self._downsampling_stride *= 2
        self.finite_count += len(values)
        self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
        # Clipped, so that an outlier doesn't hide a unit quaternion.
        self.clipped_square_sum += float(np.minimum(values**2, 2).sum())
        self.is_integer = self.is_integer and bool((values == np.rint(values)).all())
        if len(self.distinct_values) <= MAX_DISCRETE_VALUE_COUNT:
            self.distinct_values.update(np.unique(values)[: MAX_DISCRETE_VALUE_COUNT + 1].tolist())
        steps = np.diff(np.concatenate([self._last_value, values]))
        self._last_value = values[-1:]
        self.change_count += int(np.count_nonzero(steps))
        self.increase_count += int(np.count_nonzero(steps > 0))
        self.total_variation += float(np.abs(steps).sum())
        self._update_outlier_statistics(np.concatenate([self._recent_values, values]))
        self._update_wrap_counts(steps)

    def _update_outlier_statistics(self, values: FloatArray) -> None:
        """Update `filtered_range` and the jump counts from each window of five `values`.

        Keeps the last four values for the next block. With fewer than five, it does nothing else.
        """
        self._recent_values = values[-4:]
        if len(values) < 5:
            return
        windows = sliding_window_view(values, 5)
        medians = np.partition(windows, 2)[:, 2]
        low, high = self.filtered_range
        self.filtered_range = min(low, medians.min()), max(high, medians.max())
        _, previous, current, following, _ = windows.T
        step_sizes = np.abs(wrap_differences(current - previous, np.array(ANGLE_PERIODS["angle"])))
        self.jump_count += int(np.count_nonzero(step_sizes > MIN_JUMP_SIZE))
        is_reversed = step_sizes > np.maximum(MIN_JUMP_SIZE, 10 * np.abs(following - previous))
        self.reversed_jump_count += int(np.count_nonzero(is_reversed))

    def _update_wrap_counts(self, steps: FloatArray) -> None:
        """Count each of `steps` above 0.3 turns as a wrap (about 1 or 2 turns) or a non-wrap."""
        for kind, period in ANGLE_PERIODS.items():
            if self.span > period / 4:
                turns = np.abs(steps) / period
                turns = turns[turns > 0.3]
                is_wrap = np.abs(turns - np.clip(np.rint(turns), 1, 2)) < 0.25
                wrap_count = int(np.count_nonzero(is_wrap))
                self.wrap_counts[kind] += wrap_count
                self.non_wrap_counts[kind] += len(turns) - wrap_count

    def _select_regular_gap_bins(self) -> slice:
        """Return the histogram bins of gaps up to 1 s or ten times the 90th percentile.

        Gaps longer than both are outages or idle time.
        """
        percentile_bin = np.searchsorted(np.cumsum(self._gap_counts), 0.9 * self._gap_counts.sum())
        percentile_seconds = _GAP_BIN_EDGES[min(int(percentile_bin), len(_GAP_BIN_EDGES) - 1)]
        return slice(int(np.searchsorted(_GAP_BIN_EDGES, max(1.0, 10 * percentile_seconds))) + 1)


class StampStatistics:
    """Counts stamped messages, and those whose stamps the gate would find frozen or late."""

    def __init__(self) -> None:
        self.count = self.stale_count = 0
        self.end_run()

    def add_stamps(self, times: list[float], stamps: list[float]) -> None:
        """Add messages to `count`, and those with frozen or late `stamps` to `stale_count`.

        `times` are their arrival times. Both are in seconds.
        """
        self.count += len(times)
        self.stale_count += sum(
            max(ages) > MIN_TIMEOUT_SECONDS for ages in map(self._clock.record_stamp, stamps, times)
        )

    def end_run(self) -> None:
        """Discard the estimated clock offset, which doesn't apply to the next run."""
        self._clock = StampClock(MIN_TIMEOUT_SECONDS)


def accumulate_run(statistics: Sequence[ChannelStatistics], run: Iterable[Arrivals]) -> None:
    """Add one recording's blocks to `statistics`, by channel index, and end each one's run."""
    for block in run:
        if block.stamps is not None:
            _accumulate_stamps(statistics, block, block.stamps)
        order = np.argsort(block.channels.astype(np.uint16), kind="stable")
        times, values = np.repeat(block.times, np.diff(block.starts))[order], block.values[order]
        ends = np.cumsum(np.bincount(block.channels, minlength=len(statistics)))
        for stats, start, end in zip(statistics, [0, *ends[:-1]], ends, strict=True):
            if end > start:
                stats.add_readings(times[start:end], values[start:end])
    for stats in statistics:
        stats.end_run()


def _accumulate_stamps(
    statistics: Sequence[ChannelStatistics], block: Arrivals, stamps: FloatArray
) -> None:
    """Add each stamped message in `block` to the stamp statistics of its first channel."""
    stamped_rows = np.flatnonzero(stamps * np.diff(block.starts))
    first_channels = block.channels[block.starts[stamped_rows]]
    for channel in np.unique(first_channels):
        rows = stamped_rows[first_channels == channel]
        statistics[channel].stamps.add_stamps(block.times[rows].tolist(), stamps[rows].tolist())
