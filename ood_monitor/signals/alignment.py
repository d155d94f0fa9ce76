"""The compiled kernels that convert arrivals to sample rows. `Aligner` owns their state arrays."""

import math

import numpy as np

from ood_monitor.profile.channels import RATE_TOLERANCE
from ood_monitor.signals.arrivals import IndexArray
from ood_monitor.signals.samples import (
    HEADER_WIDTH,
    INTERVENED_COLUMN,
    NUMBER_COLUMN,
    OVERDUE_FLAG,
    RESTART_COLUMN,
    TIME_COLUMN,
    FloatArray,
)
from ood_monitor.signals.sources import MIN_TIMEOUT_SECONDS
from ood_monitor.utils.jit import jit_kernel

# Row indices of `channel_table`, which has a column per state channel, then per command channel.
(
    LATEST_VALUE,
    RECEIVED_TIME,  # when the latest value arrived; -inf before the first
    HOLD_COUNT,  # the number of samples that have contained the latest value
    MEAN_HOLD_COUNT,  # the moving average of HOLD_COUNT per message
    TIMEOUT,  # seconds
    IS_TRIGGER,  # 1 if the channel's arrival can complete a sample
    FAULT,  # 0, STALE or NON_FINITE: the channel's worst fault in the current dropout
    CHANNEL_FIELD_COUNT,
) = range(8)
STALE, NON_FINITE = 1.0, 2.0
# Indices of `timing`. Times are in seconds, and flags are 0 or 1.
(
    PERIOD,  # the profile's sample period
    ZERO_ON_COMMAND_TIMEOUT,  # flag: a command that has timed out counts as zero
    NOW,  # the time of the latest arrival of any kind
    FRESH_UNTIL,  # all state is finite and within its timeout until this time
    SAMPLE_COUNT,
    RESTART_PENDING,  # flag: the next sample restarts the detectors' windows
    COMMAND_WAS_UNKNOWN,  # flag: the latest sample preceded the first command
    LAST_SAMPLE_TIME,
    LAST_TRIGGER_TIME,  # the time of the latest arrival of a trigger channel
    MEAN_TRIGGER_INTERVAL,  # the mean time between arrivals of trigger channels
    INTERVAL_COUNT,  # the effective number of intervals in that mean
    DECIMATION_PHASE,  # trigger arrivals counted toward the next sample, when downsampling
    DROPOUT_START,  # inf unless a dropout is in progress
    PAUSE_START,  # the part of this dropout with no arrival at all, or with a clock jump
    PAUSE_END,
    TIMING_FIELD_COUNT,
) = range(16)
# The averaging window of the trigger interval, in intervals and in seconds; the longer applies.
# It must span a stall and the burst after it, yet follow a sustained rate increase quickly.
# The count is also the window of MEAN_HOLD_COUNT.
MIN_AVERAGING_COUNT = 32
AVERAGING_SECONDS = 0.5
# A value held for this multiple of its mean hold count is overdue: its successor is late or lost.
OVERDUE_HOLD_RATIO = 1.5


@jit_kernel()
def align_arrivals(
    times: FloatArray,
    starts: IndexArray,
    channels: IndexArray,
    values: FloatArray,
    start_index: int,
    state_count: int,
    channel_table: FloatArray,
    timing: FloatArray,
    rows: FloatArray,
) -> tuple[int, int]:
    """Process arrivals from `start_index` on, writing the samples that they complete to `rows`.

    Updates `channel_table` and `timing` in place, and returns (next arrival index, rows written).
    Stops early after a sample that ends a dropout, so that the caller can report the dropout.
    """
    row_count = 0
    for arrival in range(start_index, len(times)):
        now = _advance_time(times[arrival], state_count, channel_table, timing)
        is_triggered = False
        entries = range(starts[arrival], starts[arrival + 1])
        for entry in entries:
            channel = channels[entry]
            # A table's first command substitutes for the unknown command before it.
            if channel < state_count or channel_table[RECEIVED_TIME, channel] == -np.inf:
                _store_value(channel, values[entry], now, state_count, channel_table, timing)
                is_triggered |= channel_table[IS_TRIGGER, channel] > 0
        timing[FRESH_UNTIL] = _compute_expiry_time(state_count, channel_table)
        has_sample = is_triggered and _step_decimator(now, timing) and now <= timing[FRESH_UNTIL]
        if has_sample:
            _write_row(now, state_count, channel_table, timing, rows[row_count])
            row_count += 1
        in_dropout = timing[DROPOUT_START] < np.inf
        for entry in entries:
            if channels[entry] >= state_count:
                _store_value(
                    channels[entry], values[entry], now, state_count, channel_table, timing
                )
        if has_sample and in_dropout:
            return arrival + 1, row_count
    return len(times), row_count


@jit_kernel()
def _advance_time(
    now: float, state_count: int, channel_table: FloatArray, timing: FloatArray
) -> float:
    """Set `timing[NOW]` to `now` unless that is under one period back; return `timing[NOW]`.

    A larger backward jump starts a dropout, and shifts each `RECEIVED_TIME` by the jump. A state
    channel past its timeout starts a dropout too, and is marked `STALE`. Both reset
    `LAST_TRIGGER_TIME`.
    """
    elapsed = now - timing[NOW]
    if -timing[PERIOD] < elapsed < 0:  # timestamp jitter, not a clock jump
        return timing[NOW]
    if elapsed < 0:
        _mark_dropout(timing[NOW], timing)
        for channel in range(channel_table.shape[1]):
            channel_table[RECEIVED_TIME, channel] += elapsed
        _mark_pause(now, timing)
        timing[LAST_TRIGGER_TIME] = timing[LAST_SAMPLE_TIME] = -np.inf
    elif now > timing[FRESH_UNTIL] and timing[SAMPLE_COUNT] > 0:
        for channel in range(state_count):
            expiry = channel_table[RECEIVED_TIME, channel] + channel_table[TIMEOUT, channel]
            if now > expiry:
                channel_table[FAULT, channel] = max(channel_table[FAULT, channel], STALE)
                _mark_dropout(expiry, timing)
                if elapsed > channel_table[TIMEOUT, channel]:
                    _mark_pause(now, timing)
        timing[LAST_TRIGGER_TIME] = -np.inf
    timing[NOW] = now
    return now


@jit_kernel()
def _store_value(
    channel: int,
    value: float,
    now: float,
    state_count: int,
    channel_table: FloatArray,
    timing: FloatArray,
) -> None:
    """Store a channel's `value` and its arrival time `now` in `channel_table`.

    Also averages `HOLD_COUNT` into `MEAN_HOLD_COUNT`, and zeroes it. After the first sample, a
    non-finite value starts a dropout. A command channel keeps its previous value and time instead
    of a non-finite one.
    """
    is_finite = math.isfinite(value)
    hold_count_error = channel_table[HOLD_COUNT, channel] - channel_table[MEAN_HOLD_COUNT, channel]
    channel_table[MEAN_HOLD_COUNT, channel] += hold_count_error / MIN_AVERAGING_COUNT
    channel_table[HOLD_COUNT, channel] = 0
    if is_finite or channel < state_count:
        channel_table[LATEST_VALUE, channel], channel_table[RECEIVED_TIME, channel] = value, now
    if not is_finite and timing[SAMPLE_COUNT] > 0:
        channel_table[FAULT, channel] = NON_FINITE
        _mark_dropout(now, timing)


@jit_kernel()
def _mark_dropout(time: float, timing: FloatArray) -> None:
    """Lower `timing[DROPOUT_START]` to at most `time`, and set `timing[RESTART_PENDING]`.

    Does nothing before the first sample.
    """
    if timing[SAMPLE_COUNT] > 0:
        timing[RESTART_PENDING] = 1
        timing[DROPOUT_START] = min(timing[DROPOUT_START], time)


@jit_kernel()
def _mark_pause(end_time: float, timing: FloatArray) -> None:
    """Extend `PAUSE_START` and `PAUSE_END` over `timing[NOW]` to `end_time`, a span of no arrivals.

    Does nothing before the first sample.
    """
    if timing[SAMPLE_COUNT] > 0:
        timing[PAUSE_START], timing[PAUSE_END] = min(timing[PAUSE_START], timing[NOW]), end_time


@jit_kernel()
def _compute_expiry_time(state_count: int, channel_table: FloatArray) -> float:
    """Return when the first state channel times out, or -inf if one is missing or non-finite."""
    expiry_time = np.inf
    for channel in range(state_count):
        if not math.isfinite(channel_table[LATEST_VALUE, channel]):
            return -np.inf
        expiry_time = min(
            expiry_time, channel_table[RECEIVED_TIME, channel] + channel_table[TIMEOUT, channel]
        )
    return expiry_time


@jit_kernel()
def _step_decimator(now: float, timing: FloatArray) -> bool:
    """Count an arrival of the channel that triggers samples; return whether a sample is due.

    Updates `MEAN_TRIGGER_INTERVAL` and `DECIMATION_PHASE` in `timing`. Every n-th arrival is due,
    with n matching the profile's rate, as is any after a restart or two periods with no sample.
    Counting, unlike timing, keeps measurements evenly spaced however their messages were delayed.
    """
    if timing[LAST_TRIGGER_TIME] > -np.inf:
        max_interval_count = max(MIN_AVERAGING_COUNT, AVERAGING_SECONDS / timing[PERIOD])
        timing[INTERVAL_COUNT] = min(timing[INTERVAL_COUNT] + 1, max_interval_count)
        timing[MEAN_TRIGGER_INTERVAL] += (
            now - timing[LAST_TRIGGER_TIME] - timing[MEAN_TRIGGER_INTERVAL]
        ) / timing[INTERVAL_COUNT]
    timing[LAST_TRIGGER_TIME] = now
    stride = max(1.0, timing[PERIOD] / timing[MEAN_TRIGGER_INTERVAL])
    rounded_stride = np.floor(stride + 0.5)
    if abs(stride - rounded_stride) <= RATE_TOLERANCE * rounded_stride:
        stride = rounded_stride
    timing[DECIMATION_PHASE] += 1
    if now - timing[LAST_SAMPLE_TIME] > 2 * timing[PERIOD] or timing[RESTART_PENDING] > 0:
        timing[DECIMATION_PHASE] = 0
        return True
    if timing[DECIMATION_PHASE] < stride:
        return False
    timing[DECIMATION_PHASE] = (timing[DECIMATION_PHASE] - stride) % 1
    return True


@jit_kernel()
def _write_row(
    now: float, state_count: int, channel_table: FloatArray, timing: FloatArray, row: FloatArray
) -> None:
    """Write the sample at time `now` to `row`: header, latest state, and latest command twice.

    Increments `SAMPLE_COUNT` and each state channel's `HOLD_COUNT`, clears `RESTART_PENDING`, and
    updates `LAST_SAMPLE_TIME` and `COMMAND_WAS_UNKNOWN`.
    """
    command_count = channel_table.shape[1] - state_count
    is_command_unknown = is_overdue = False
    for channel in range(state_count):
        row[HEADER_WIDTH + channel] = channel_table[LATEST_VALUE, channel]
        overdue_count = channel_table[HOLD_COUNT, channel] - OVERDUE_HOLD_RATIO * max(
            channel_table[MEAN_HOLD_COUNT, channel], 1.0
        )
        channel_table[HOLD_COUNT, channel] += 1
        # A longer delay, which a large timeout may allow, is not a transient stall. Flagging it
        # would desensitize the detectors for too long.
        is_overdue |= 0 <= overdue_count * timing[PERIOD] < MIN_TIMEOUT_SECONDS
    for channel in range(state_count, state_count + command_count):
        value = channel_table[LATEST_VALUE, channel]
        if timing[ZERO_ON_COMMAND_TIMEOUT] == 0:
            is_command_unknown |= channel_table[RECEIVED_TIME, channel] == -np.inf
        elif now - channel_table[RECEIVED_TIME, channel] > channel_table[TIMEOUT, channel]:
            value = 0.0
        row[HEADER_WIDTH + channel] = row[HEADER_WIDTH + command_count + channel] = value
    row[NUMBER_COLUMN], row[TIME_COLUMN], row[INTERVENED_COLUMN] = timing[SAMPLE_COUNT], now, 0
    # Before the first command its columns are placeholder zeros. Restarting keeps them out of every
    # window, in training and in detection.
    row[RESTART_COLUMN] = (
        1
        if is_command_unknown or timing[RESTART_PENDING] > 0 or timing[COMMAND_WAS_UNKNOWN] > 0
        else OVERDUE_FLAG * is_overdue
    )
    timing[COMMAND_WAS_UNKNOWN] = 1 if is_command_unknown else 0
    timing[SAMPLE_COUNT] += 1
    timing[RESTART_PENDING], timing[LAST_SAMPLE_TIME] = 0, now
