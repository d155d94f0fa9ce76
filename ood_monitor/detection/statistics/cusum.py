"""Likelihood-ratio CUSUMs (Page, 1954), in which old evidence decays.

A healthy source is taken as white with unit variance. Each config tests that against one
alternative: another mean, another variance, or correlation with its own past or another channel.
"""

import math

import numpy as np

from ood_monitor.detection.predictors.linear import PredictionResiduals
from ood_monitor.detection.statistics.kernels import ConfigTable, KernelSetup
from ood_monitor.detection.statistics.sources import SPIKES, WHITENED
from ood_monitor.detection.timing import MIN_SIGNIFICANT_TIMING_ERROR
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel

# Bounds each channel's log-likelihood ratio in a pooled sum, so that one can't cancel the others.
MIN_POOLED_LOG_RATIO = -3.0
# Where the predictor fits badly, residuals are large and correlated. That is for the variance
# tests: left to the correlation tests, it would raise their thresholds for subtle faults. So those
# lose weight when the residual's recent mean square is above this.
MAX_FULL_WEIGHT_POWER = 2.0
# That mean square is taken over this many samples, each clipped so that one outlier soon passes.
POWER_AVERAGE_SAMPLES = 8
MAX_SAMPLE_POWER = 16


@jit_kernel()
def _compute_log_ratio(value: float, mean: float, precision: float, log_precision: float) -> float:
    """Return the log-likelihood ratio of N(mean, 1 / precision) to N(0, 1) at `value`; 0 at NaN."""
    ratio = 0.5 * (value**2 - precision * (value - mean) ** 2 + log_precision)
    return 0.0 if np.isnan(ratio) else ratio


@jit_kernel()
def _update_cusums(
    table: ConfigTable,
    sources: FloatArray,
    age: FloatArray,
    timing_error: FloatArray,
    history: FloatArray,
    sums: FloatArray,
    pair_sums: FloatArray,
    out: FloatArray,
) -> None:
    """Write each config's decaying CUSUM of log-likelihood ratios to `out` (sample, column).

    Updates `history`, `sums` and `pair_sums` in place, and resets them where `age` is 0. Row 0 of
    `history` is `Source.WHITENED`'s recent mean square, and row k its value at lag k.
    """
    channel_count = sources.shape[2]
    clipped, log_ratios = np.empty(channel_count), np.empty(channel_count)
    correlation_weights, power = np.empty(channel_count), history[0]
    for t in range(len(age)):
        if age[t] == 0:
            sums[:], pair_sums[:], history[:] = 0.0, 0.0, 0.0
            power[:] = 1.0
        for i in range(channel_count):
            if not np.isnan(sources[t, WHITENED, i]):
                sample_power = min(sources[t, WHITENED, i] ** 2, MAX_SAMPLE_POWER)
                power[i] += (sample_power - power[i]) / POWER_AVERAGE_SAMPLES
            correlation_weights[i] = min(1.0, (MAX_FULL_WEIGHT_POWER / power[i]) ** 2)
        for k in range(len(table)):
            config, total = table[k], sums[k]
            limit, correlation = config.source_limit, config.correlation
            retention = 1 - 1 / config.window_samples
            precision, log_precision = 1 / config.variance, -math.log(config.variance)
            # A late sample's residual is shrunk, so it would be evidence for a lower variance.
            is_usable = config.variance >= 1 or timing_error[t] < MIN_SIGNIFICANT_TIMING_ERROR
            for i in range(channel_count):
                value = sources[t, config.source, i]
                clipped[i] = limit if value > limit else -limit if value < -limit else value
            if config.lag == 0:
                _update_pair_sums(
                    clipped, correlation, precision, log_precision, retention, pair_sums, total
                )
            else:
                for i in range(channel_count):
                    lagged = min(max(history[config.lag, i], -limit), limit)
                    mean = config.mean + correlation * lagged
                    log_ratios[i] = _compute_log_ratio(clipped[i], mean, precision, log_precision)
                    log_ratios[i] *= is_usable * (correlation_weights[i] if correlation else 1.0)
                # The sources after SPIKES are pooled already, in their first channel.
                if config.column_count < channel_count and config.source <= SPIKES:
                    log_ratios[0] = max(log_ratios[0], MIN_POOLED_LOG_RATIO)
                    for i in range(1, channel_count):
                        log_ratios[0] += max(log_ratios[i], MIN_POOLED_LOG_RATIO)
                for i in range(config.column_count):
                    total[i] = max(0.0, retention * total[i] + log_ratios[i])
            for i in range(config.column_count):
                out[t, config.first_column + i] = total[i]
        _push_lagged_values(sources[t, WHITENED], history[1:])


@jit_kernel()
def _push_lagged_values(values: FloatArray, lagged: FloatArray) -> None:
    """Shift each of `values` that isn't NaN into its channel's column of `lagged`, newest first."""
    for i in range(len(values)):
        if not np.isnan(values[i]):
            for lag in range(len(lagged) - 1, 0, -1):
                lagged[lag, i] = lagged[lag - 1, i]
            lagged[0, i] = values[i]


@jit_kernel()
def _update_pair_sums(
    values: FloatArray,
    correlation: float,
    precision: float,
    log_precision: float,
    retention: float,
    pair_sums: FloatArray,
    out: FloatArray,
) -> None:
    """Update `pair_sums`, the CUSUMs for positive and negative correlation of each channel pair.

    Sets `out` to each channel's mean, over the other channels, of the larger of the two sums.
    """
    out[:], weight = 0.0, 1 / (len(values) - 1)
    for j in range(len(values)):
        positive, negative, mean = pair_sums[0, j], pair_sums[1, j], correlation * values[j]
        for i in range(len(values)):
            positive_ratio = _compute_log_ratio(values[i], mean, precision, log_precision)
            negative_ratio = _compute_log_ratio(values[i], -mean, precision, log_precision)
            positive[i] = max(0.0, retention * positive[i] + positive_ratio)
            negative[i] = max(0.0, retention * negative[i] + negative_ratio)
            out[i] += max(positive[i], negative[i]) * (weight if i != j else 0.0)


class CusumKernel:
    """Decaying CUSUMs. Lags refer to the whitened source, and only one config may have lag 0."""

    def __init__(self, setup: KernelSetup) -> None:
        self._table, channel_count = setup.table, setup.channel_count
        self._history = np.zeros((self._table["lag"].max() + 2, channel_count))
        self._sums = np.zeros((len(self._table), channel_count))
        self._pair_sums = np.zeros((2, channel_count, channel_count))

    def update_statistics(
        self, sources: FloatArray, residuals: PredictionResiduals, out: FloatArray
    ) -> None:
        """Advance each config's CUSUMs by `sources`, and write them to its columns of `out`."""
        _update_cusums(
            self._table,
            sources,
            residuals.inputs.age,
            residuals.inputs.timing_error,
            self._history,
            self._sums,
            self._pair_sums,
            out,
        )
