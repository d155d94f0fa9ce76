"""Exponentially weighted averages (Roberts, 1959), optionally relative to the run's own history.

A prediction's error depends on the day's wind, floor or load. Relative to the offset and the
deviation that this run had a moment ago, a fault's onset stands out from that.
"""

import math

import numpy as np

from ood_monitor.detection.numerics import compress_outlier
from ood_monitor.detection.predictors.linear import PredictionResiduals
from ood_monitor.detection.statistics.kernels import ConfigTable, KernelSetup
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel

# The run's variance has a memory this many times as long as that of its offset.
VARIANCE_HISTORY_RATIO = 4
# Until the run has a history, the training data stands in for this fraction of one.
PRIOR_HISTORY_FRACTION = 0.2
# In source scales. An average is clipped here in the run's variance, or one outlier would dominate.
MAX_HISTORY_LEVEL = 6.0

# The rows of each config's state.
_LEVEL, _RUN_OFFSET, _RUN_VARIANCE, _SMOOTHED = range(4)


@jit_kernel()
def _update_averages(
    table: ConfigTable,
    source_scales: FloatArray,
    sources: FloatArray,
    steps: FloatArray,
    age: FloatArray,
    states: FloatArray,
    delay_buffers: FloatArray,
    idle_samples: FloatArray,
    out: FloatArray,
) -> None:
    """Write the magnitude of each config's exponential average of its source to `out`.

    Updates in place: `states`, each config's running averages; `delay_buffers`, its ring of past
    values and squared averages; and `idle_samples[0]`, the number of samples since a command
    changed.
    """
    channel_count = sources.shape[2]
    for t in range(len(age)):
        is_active = channel_count == steps.shape[1]
        for i in range(channel_count, steps.shape[1]):
            is_active |= steps[t, i] != 0
        idle_samples[0] = 0 if is_active else idle_samples[0] + 1 if age[t] else np.inf
        for k in range(len(table)):
            config, state = table[k], states[k]
            history, delay = config.history_samples, config.history_delay_samples
            if age[t] == 0:
                state[:] = 0.0
                state[_RUN_VARIANCE] = 1.0
            delayed = delay_buffers[k, int(age[t]) % max(int(delay), 1)]
            observed_count, prior_count = age[t] - delay + 1, PRIOR_HISTORY_FRACTION * history
            is_learning = history > 0 and observed_count > 0
            offset_gain = (
                max(1 / history, 1 / (observed_count + prior_count / 4)) if is_learning else 0.0
            )
            variance_gain = max(
                1 / (VARIANCE_HISTORY_RATIO * history), 1 / (observed_count + prior_count)
            )
            # An idle robot has small errors; learning those would make its next move look abnormal.
            variance_gain = variance_gain if is_learning and idle_samples[0] < delay else 0.0
            # A short history estimates the variance poorly, so the statistic fades in.
            fade_in = 1.0
            if config.run_scale_weight:
                fade_in = 1 - math.exp(-max(observed_count - delay, 0) / prior_count)
            gain = 1 / max(config.window_samples, 1.0)
            smoothing_gain = 1 / max(config.smoothing_samples, 1.0)
            values = sources[t, config.source]
            for i in range(config.column_count):
                value, column = values[i], config.first_column + i
                if np.isnan(value):
                    value = 0.0
                else:
                    value = compress_outlier(value / source_scales[column], config.source_limit)
                state[_RUN_OFFSET, i] += offset_gain * (delayed[0, i] - state[_RUN_OFFSET, i])
                state[_RUN_VARIANCE, i] += variance_gain * (delayed[1, i] - state[_RUN_VARIANCE, i])
                level = state[_LEVEL, i]
                level += gain * (value - config.run_offset_weight * state[_RUN_OFFSET, i] - level)
                state[_LEVEL, i] = level
                delayed[0, i], delayed[1, i] = value, min(level**2, MAX_HISTORY_LEVEL**2)
                size = max(config.direction * level, 0.0) if config.direction else abs(level)
                run_std = math.sqrt(state[_RUN_VARIANCE, i])
                size *= fade_in / (1 - config.run_scale_weight * (1 - run_std))
                state[_SMOOTHED, i] += smoothing_gain * (size - state[_SMOOTHED, i])
                out[t, column] = state[_SMOOTHED, i]


class AverageKernel:
    """The magnitude of a source's exponentially weighted average."""

    def __init__(self, setup: KernelSetup) -> None:
        self._table, self._source_scales = setup.table, setup.source_scales
        config_count = len(setup.table)
        buffer_length = int(setup.table["history_delay_samples"].max()) + 1
        self._states = np.zeros((config_count, 4, setup.channel_count))
        self._delay_buffers = np.zeros((config_count, buffer_length, 2, setup.channel_count))
        self._idle_samples = np.zeros(1)

    def update_statistics(
        self, sources: FloatArray, residuals: PredictionResiduals, out: FloatArray
    ) -> None:
        """Advance each config's average of `sources`; write its magnitude to its `out` columns."""
        _update_averages(
            self._table,
            self._source_scales,
            sources,
            residuals.steps,
            residuals.inputs.age,
            self._states,
            self._delay_buffers,
            self._idle_samples,
            out,
        )
