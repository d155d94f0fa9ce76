"""Computes the series that statistics accumulate. `Source` describes each of them."""

import math

import numpy as np

from ood_monitor.detection.numerics import compute_max_of_others
from ood_monitor.detection.predictors.context import AVERAGE_SECONDS
from ood_monitor.detection.predictors.linear import PredictionResiduals
from ood_monitor.detection.signals import SETTLING_SAMPLES
from ood_monitor.detection.statistics.spikes import compute_spike_evidence
from ood_monitor.model.predictor import PredictorKind
from ood_monitor.model.statistic_config import Source
from ood_monitor.model.statistics import SPIKE_WINDOW_SAMPLES, TAIL_COUNT, StatisticsComponent
from ood_monitor.signals.samples import BoolArray, FloatArray
from ood_monitor.utils.jit import jit_kernel

# Each source's index on the second axis of the array that `SourceExtractor` returns.
SOURCE_INDICES = {source: index for index, source in enumerate(Source)}
WHITENED = SOURCE_INDICES[Source.WHITENED]
CROSS = SOURCE_INDICES[Source.CROSS]
TREND = SOURCE_INDICES[Source.TREND]
RESPONSE = SOURCE_INDICES[Source.RESPONSE]
OWN_ERROR = SOURCE_INDICES[Source.OWN_ERROR]
ISOLATED_ERROR = SOURCE_INDICES[Source.ISOLATED_ERROR]
# The sources of the other two tails follow this one.
FIRST_TAIL = SOURCE_INDICES[Source.ABOVE_RANGE]
UNCHANGED = SOURCE_INDICES[Source.UNCHANGED]
MISSED_MOTION = SOURCE_INDICES[Source.MISSED_MOTION]
SPIKES = SOURCE_INDICES[Source.SPIKES]

# An isolated error is compared with the other channels' squared errors, averaged over this time.
ERROR_AVERAGE_SECONDS = 0.1
# In squared standard deviations: an error up to this is ordinary, even if it is isolated.
ORDINARY_SQUARED_ERROR = 2.0
# In typical errors. Bounds one sample's missed motion, so that only a lasting freeze adds up.
MAX_MISSED_MOTION = 9.0
# After this long with all commands at zero, an unchanged channel is at rest and not frozen.
MIN_REST_SECONDS = 0.25
# Keeps the logarithm finite when a signal that was always positive reaches zero.
MIN_LEVEL_RATIO = 0.01


@jit_kernel()
def compute_tail_coordinates(
    signals: FloatArray, standardized_zero: FloatArray, always_positive: BoolArray
) -> FloatArray:
    """Return each signal on three axes that grow toward its tails: (sample, tail, channel).

    They are the signal, its negative, and its negative again, which is on a logarithmic scale if
    the signal was `always_positive`.
    """
    out = np.empty((len(signals), TAIL_COUNT, len(standardized_zero)))
    for t in range(len(signals)):
        for i, zero in enumerate(standardized_zero):
            out[t, 0, i], out[t, 1:, i] = signals[t, i], -signals[t, i]
            if always_positive[i]:
                out[t, 2, i] = zero * math.log(max(1 - signals[t, i] / zero, MIN_LEVEL_RATIO))
    return out


@jit_kernel()
def _write_residual_sources(
    residuals: FloatArray,
    std: FloatArray,
    whitened: FloatArray,
    updated: BoolArray,
    age: FloatArray,
    effective_rate: float,
    typical_own_error: FloatArray,
    mean_squared_errors: FloatArray,
    out: FloatArray,
) -> None:
    """Write the `Source` series that derive from residuals to `out` (sample, source, channel).

    They are WHITENED, CROSS, TREND, RESPONSE, OWN_ERROR, ISOLATED_ERROR and the unmasked
    MISSED_MOTION. Updates `mean_squared_errors`, the exponential average of OWN_ERROR squared.
    """
    channel_count = len(mean_squared_errors)
    max_of_others = np.empty(channel_count)
    average_samples = max(ERROR_AVERAGE_SECONDS * effective_rate, 1.0)
    for t in range(len(age)):
        row, is_settled = out[t], age[t] >= SETTLING_SAMPLES
        # The level predictors depend on averages that take this long to fill, so they fade in.
        fade_in = min(age[t] / (AVERAGE_SECONDS[-1] * effective_rate), 1.0) ** 2 * is_settled
        for i in range(channel_count):
            row[WHITENED, i] = whitened[t, i] if updated[t, i] else np.nan
            cross, trend = PredictorKind.CROSS, PredictorKind.TREND
            row[CROSS, i] = fade_in * residuals[t, cross, i] / std[t, cross, i]
            row[TREND, i] = fade_in * residuals[t, trend, i] / std[t, trend, i]
            row[RESPONSE, i] = fade_in * residuals[t, PredictorKind.RESPONSE, i]
            own_residual = abs(residuals[t, PredictorKind.OWN, i]) * updated[t, i]
            row[OWN_ERROR, i] = own_error = own_residual / std[t, PredictorKind.OWN, i]
            missed_motion = abs(residuals[t, PredictorKind.NEXT, i]) / typical_own_error[i]
            row[MISSED_MOTION, i] = math.sqrt(min(missed_motion, MAX_MISSED_MOTION))
            mean_squared_errors[i] *= age[t] > 0
            mean_squared_errors[i] += (own_error**2 - mean_squared_errors[i]) / average_samples
        compute_max_of_others(mean_squared_errors, max_of_others)
        for i in range(channel_count):
            excess = row[OWN_ERROR, i] ** 2 / (ORDINARY_SQUARED_ERROR + max_of_others[i])
            row[ISOLATED_ERROR, i] = math.log(max(excess, 1.0))


@jit_kernel()
def _write_level_sources(
    signals: FloatArray,
    commands: FloatArray,
    overdue_count: FloatArray,
    updated: BoolArray,
    age: FloatArray,
    effective_rate: float,
    standardized_zero: FloatArray,
    always_positive: BoolArray,
    tails: FloatArray,
    rest_samples: FloatArray,
    out: FloatArray,
) -> None:
    """Write the three out-of-range `Source` series and UNCHANGED to `out`, and mask MISSED_MOTION.

    Call it after `_write_residual_sources`. `rest_samples[0]` carries the number of samples since a
    nonzero command from call to call.
    """
    channel_count, tail_starts, tail_widths = signals.shape[1], tails[0], tails[1]
    coordinates = compute_tail_coordinates(
        signals, standardized_zero[:channel_count], always_positive
    )
    for t in range(len(age)):
        row, is_settled = out[t], age[t] >= SETTLING_SAMPLES
        # A robot without commands is never known to be at rest.
        is_commanded = channel_count == len(standardized_zero)
        for k in range(commands.shape[1]):
            is_commanded |= commands[t, k] != standardized_zero[channel_count + k]
        rest_samples[0] = 0 if is_commanded else rest_samples[0] + 1 if age[t] else np.inf
        is_resting = rest_samples[0] > MIN_REST_SECONDS * effective_rate
        for i in range(channel_count):
            for tail in range(TAIL_COUNT):
                excess = (coordinates[t, tail, i] - tail_starts[tail, i]) / tail_widths[tail, i]
                row[FIRST_TAIL + tail, i] = max(excess, 0.0) * is_settled
            # A reading of exactly 0 is a standstill.
            is_moving = (
                is_settled and not overdue_count[t] and signals[t, i] != standardized_zero[i]
            )
            row[UNCHANGED, i] = np.nan if updated[t, i] else 1.0 * (is_moving and not is_resting)
            row[MISSED_MOTION, i] = np.nan if updated[t, i] else is_moving * row[MISSED_MOTION, i]


class SourceExtractor:
    """Computes every source but the published scores from a stream of residuals."""

    def __init__(self, component: StatisticsComponent, effective_rate: float) -> None:
        self._component, self._effective_rate = component, effective_rate
        self._mean_squared_errors = np.zeros(component.channel_count)
        self._rest_samples = np.zeros(1)
        self._step_window = np.zeros((SPIKE_WINDOW_SAMPLES, component.channel_count))

    def compute_sources(self, residuals: PredictionResiduals) -> FloatArray:
        """Return every `Source` series (sample, source, channel), with DEXTER's and PEDM's at 0.

        It keeps state between calls, so pass each block of `residuals` once, in order.
        """
        component, inputs = self._component, residuals.inputs
        out = np.zeros((len(inputs.age), len(SOURCE_INDICES), inputs.signals.shape[1]))
        _write_residual_sources(
            residuals.compensated,
            residuals.std,
            residuals.whitened,
            residuals.updated,
            inputs.age,
            self._effective_rate,
            component.typical_own_error,
            self._mean_squared_errors,
            out,
        )
        _write_level_sources(
            inputs.signals,
            inputs.commands,
            inputs.overdue_count,
            residuals.updated,
            inputs.age,
            self._effective_rate,
            component.standardized_zero,
            component.always_positive,
            component.tails,
            self._rest_samples,
            out,
        )
        out[:, SPIKES] = compute_spike_evidence(
            residuals.steps,
            inputs.age,
            residuals.timing_influence,
            component.step_precision,
            self._step_window,
        )
        return out
