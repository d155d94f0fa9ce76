"""Measures each sample's timing error, and removes the part of a residual that it explains."""

from typing import NamedTuple

import numpy as np

from ood_monitor.model.predictor import PredictorKind
from ood_monitor.signals.samples import (
    HEADER_WIDTH,
    OVERDUE_FLAG,
    RESTART_COLUMN,
    TIME_COLUMN,
    FloatArray,
    Samples,
)
from ood_monitor.signals.sources import MIN_TIMEOUT_SECONDS, TIMEOUT_PERIOD_COUNT
from ood_monitor.utils.jit import jit_kernel

# A sample that is early or late by up to this many periods counts as on time.
MAX_ON_TIME_ERROR_PERIODS = 0.5
# A timing error that has decayed below this many periods no longer matters.
MIN_SIGNIFICANT_TIMING_ERROR = 0.25
# The fraction of a sample's timing error that the next one inherits, through the predictors' lags.
TIMING_ERROR_RETENTION = 2 / 3
# The rate error is averaged over this many samples, to tell a steady change of rate from jitter.
RATE_AVERAGE_SAMPLES = 50
# A timing error affects a level for this long, in the predictors' averages and in the robot.
LEVEL_SMOOTHING_SECONDS = 0.8
# After a gap of this duration, a level's residual has half its weight.
HALF_WEIGHT_GAP_SECONDS = 0.1
# In standardized units: the error that a late message causes, however well a signal is predicted.
MIN_TIMING_ERROR_STD = 0.03
# The first predictor kinds, OWN and NEXT, predict one period's step. The others predict levels.
STEP_KIND_COUNT = 2

# The entries of TimingTracker's state, which describes the previous sample.
_TIME, _TIMING_ERROR, _AGE, _OVERDUE_COUNT, _RATE_ERROR = range(5)


class SampleTiming(NamedTuple):
    """The timing of a block of samples, with an entry for each sample in each array."""

    # The periods since the previous sample.
    elapsed_periods: FloatArray
    # The samples since the windows restarted.
    age: FloatArray
    # The periods by which this sample, or one just before, came early or late.
    timing_error: FloatArray
    # The relative difference between the recent sample rate and the profile's.
    rate_error: FloatArray
    # The samples for which a late topic's channels have only appeared to stand still.
    overdue_count: FloatArray


@jit_kernel()
def _measure_timing(
    headers: FloatArray, rate: float, age_delay: int, state: FloatArray
) -> FloatArray:
    """Return the fields of SampleTiming as rows, and advance `state` to the last sample."""
    out = np.empty((5, len(headers)))
    max_error = max(MIN_TIMEOUT_SECONDS * rate, TIMEOUT_PERIOD_COUNT)
    for t in range(len(headers)):
        time, flag = headers[t, TIME_COLUMN], headers[t, RESTART_COLUMN]
        if flag > 0:
            state[_TIMING_ERROR], state[_AGE], state[_OVERDUE_COUNT] = 0.0, -1.0, 0.0
        periods = 1.0 if flag > 0 else (time - state[_TIME]) * rate
        consecutive_overdue = (state[_OVERDUE_COUNT] + 1) * (flag == OVERDUE_FLAG)
        # Topics may be late in turn without end, and that must not switch detection off.
        overdue_count = consecutive_overdue * (consecutive_overdue <= max_error)
        own_error = min(max(abs(periods - 1), overdue_count), max_error)
        # Messages that a long gap delayed take as long again to arrive.
        timing_error = max(
            own_error * (own_error > MAX_ON_TIME_ERROR_PERIODS),
            TIMING_ERROR_RETENTION * state[_TIMING_ERROR],
            state[_TIMING_ERROR] - periods,
        )
        state[_TIME], state[_TIMING_ERROR] = time, timing_error
        state[_AGE], state[_OVERDUE_COUNT] = state[_AGE] + 1, consecutive_overdue
        period_error = (periods - 1) * (own_error <= MAX_ON_TIME_ERROR_PERIODS)
        state[_RATE_ERROR] += (period_error - state[_RATE_ERROR]) / RATE_AVERAGE_SAMPLES
        out[0, t], out[1, t], out[2, t] = periods, max(state[_AGE] - age_delay, 0.0), timing_error
        out[3, t], out[4, t] = abs(state[_RATE_ERROR]), overdue_count
    return out


class TimingTracker:
    """Measures the timing of a stream of samples whose nominal `rate` is in Hz.

    A sample's age starts to count `age_delay` samples after a restart.
    """

    def __init__(self, rate: float, age_delay: int = 0) -> None:
        self._rate, self._age_delay, self._state = float(rate), age_delay, np.zeros(5)

    def measure_timing(self, samples: Samples) -> SampleTiming:
        """Return the timing of `samples`, which follow those of the previous call."""
        headers = samples.rows[:, :HEADER_WIDTH].copy()
        rows = _measure_timing(headers, self._rate, self._age_delay, self._state)
        return SampleTiming(rows[0], rows[1], rows[2], rows[3], rows[4])


@jit_kernel()
def _compensate_residuals(
    residuals: FloatArray,
    signals: FloatArray,
    timing_error: FloatArray,
    effective_rate: float,
    rest_values: FloatArray,
    previous: FloatArray,
    tolerances: FloatArray,
    decayed_error: FloatArray,
) -> FloatArray:
    """Remove from `residuals`, in place, what timing errors explain; return their influence.

    The influence is from 0 to 1 for each sample. `previous`, `tolerances` and `decayed_error` are
    state, updated in place. `previous` has the last prediction for `PredictorKind.OWN` and
    `PredictorKind.NEXT`, and the smoothed residual for the other kinds.
    """
    influences = np.empty(len(residuals))
    gain = 1 / (LEVEL_SMOOTHING_SECONDS * effective_rate)
    for t in range(len(residuals)):
        error_periods = timing_error[t]
        decayed_error[0] = max((1 - gain) * decayed_error[0], error_periods)
        influences[t] = influence = min(decayed_error[0], 1.0)
        weight = 1 / (
            1 + (decayed_error[0] - influence) / (HALF_WEIGHT_GAP_SECONDS * effective_rate)
        )
        for kind in range(STEP_KIND_COUNT):
            for i in range(signals.shape[1]):
                predicted = signals[t, i] - residuals[t, kind, i]
                tolerance = max(
                    error_periods * abs(predicted - previous[kind, i]),
                    TIMING_ERROR_RETENTION * tolerances[kind, i],
                )
                previous[kind, i], tolerances[kind, i] = predicted, tolerance
                if not np.isnan(rest_values[i]):
                    tolerance += influence * abs(predicted - rest_values[i])
                residuals[t, kind, i] -= min(max(residuals[t, kind, i], -tolerance), tolerance)
        for kind in range(STEP_KIND_COUNT, len(previous)):
            for i in range(signals.shape[1]):
                previous[kind, i] += gain * (residuals[t, kind, i] - previous[kind, i])
                residuals[t, kind, i] += influence * (previous[kind, i] - residuals[t, kind, i])
                residuals[t, kind, i] *= weight
    return influences


class JitterCompensator:
    """Removes from the residuals what late and lost messages explain.

    A step may be off by as much as its prediction moves within the timing error. A signal that is
    a change, and so has one of `rest_values`, may also span one period more or less than assumed.
    A level is replaced by its recent average, and has less weight after a long gap: the effect of
    timing on it is transient, whereas a fault persists.
    """

    def __init__(self, rest_values: FloatArray, effective_rate: float) -> None:
        self._rest_values, self._effective_rate = rest_values, effective_rate
        self._previous = np.zeros((len(PredictorKind), len(rest_values)))
        self._tolerances = np.zeros((STEP_KIND_COUNT, len(rest_values)))
        self._decayed_error = np.zeros(1)

    def compensate_residuals(
        self, residuals: FloatArray, signals: FloatArray, timing_error: FloatArray
    ) -> FloatArray:
        """Shrink `residuals` (sample, kind, channel) in place by what `timing_error` explains.

        Returns how much recent timing errors still influence each sample, from 0 to 1.
        """
        return _compensate_residuals(
            residuals,
            signals,
            timing_error,
            self._effective_rate,
            self._rest_values,
            self._previous,
            self._tolerances,
            self._decayed_error,
        )
