"""Raises alarm thresholds outside the training range, where the predictors extrapolate."""

import numpy as np
from numpy.typing import NDArray

from ood_monitor.detection.numerics import compute_max_of_others
from ood_monitor.detection.predictors.linear import PredictionResiduals
from ood_monitor.model.detection import DetectorSet
from ood_monitor.model.statistic_config import Source
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel

# The distance decays with this time constant, since a robot keeps responding to a past command.
DISTANCE_DECAY_SECONDS = 3.0
# In standardized units: the error of any prediction one standard deviation outside the training
# range, however accurate it was inside.
MIN_EXTRAPOLATION_ERROR = 0.3
# These depend on the other state channels, so they are less reliable when those are out of range.
CROSS_CHANNEL_SOURCES = (Source.WHITENED, Source.CROSS, Source.TREND)
# These may rise because the commands left their range, and the channel followed.
COMMAND_DRIVEN_SOURCES = (
    Source.RESPONSE,
    Source.ABOVE_RANGE,
    Source.BELOW_RANGE,
    Source.BELOW_RANGE_RATIO,
)


@jit_kernel()
def _compute_distances(
    signals: FloatArray,
    commands: FloatArray,
    steps: FloatArray,
    age: FloatArray,
    rate_error: FloatArray,
    typical_rate_error: float,
    ranges: FloatArray,
    retention: float,
    input_distances: FloatArray,
) -> FloatArray:
    """Return distances to the training range in standard deviations: (sample, channel + 1).

    The last column covers the commands and the sample rate. Each channel's column adds the farthest
    of the other signals. `input_distances` carries each input's distance from call to call.
    """
    min_value, max_value, max_step = ranges[0], ranges[1], ranges[2]
    channel_count = signals.shape[1]
    out = np.empty((len(age), channel_count + 1))
    for t in range(len(age)):
        for i in range(len(input_distances)):
            value = signals[t, i] if i < channel_count else commands[t, i - channel_count]
            excess = max(min_value[i] - value, value - max_value[i], 0.0)
            if i >= channel_count:
                excess = max(excess, abs(steps[t, i]) - max_step[i])
            input_distances[i] = max(excess, retention * input_distances[i] * (age[t] > 0))
        # The predictors count in samples, so at another rate each change is off by that fraction.
        command_distance = max(rate_error[t] - typical_rate_error, 0.0)
        for i in range(channel_count, len(input_distances)):
            command_distance = max(command_distance, input_distances[i])
        out[t, channel_count] = command_distance
        compute_max_of_others(input_distances[:channel_count], out[t, :channel_count])
        for i in range(channel_count):
            out[t, i] += command_distance
    return out


@jit_kernel()
def _convert_distances_to_scales(
    distances: FloatArray,
    distance_indices: NDArray[np.uint32],
    slopes: FloatArray,
    gains: FloatArray,
    averages: FloatArray,
) -> FloatArray:
    """Return the threshold multiplier 1 + slope * distance for each (sample, column).

    `distance_indices` selects each column's distance. It is floored at its exponential average,
    which `averages` holds and this updates in place at the rates `gains`.
    """
    out = np.empty((len(distances), len(distance_indices)))
    for t in range(len(out)):
        for k in range(len(distance_indices)):
            out[t, k] = distances[t, distance_indices[k]]
        for k in range(len(distance_indices)):
            averages[k] += gains[k] * (out[t, k] - averages[k])
            out[t, k] = 1 + slopes[k] * max(out[t, k], averages[k])
    return out


class ThresholdScaler:
    """Tracks how far a stream's inputs are from the training range."""

    def __init__(self, detectors: DetectorSet) -> None:
        self._signals = signals = detectors.signals
        columns, rate = detectors.statistics.columns, signals.effective_rate
        self._retention = 1 - 1 / (DISTANCE_DECAY_SECONDS * rate)
        self._input_distances = np.zeros(signals.channel_count + signals.command_count)
        self._average_distances = np.zeros(len(columns))
        # By default, a column is scaled by the commands' distance, with a slope of 1.
        self._distance_indices = np.full(len(columns), signals.channel_count, np.uint32)
        self._slopes = np.ones(len(columns))
        rms_errors = detectors.statistics.response_rms_error
        predicted_sources = CROSS_CHANNEL_SOURCES + COMMAND_DRIVEN_SOURCES
        for index, (config, channel) in enumerate(columns):
            if channel is not None and config.source in predicted_sources:
                # Noise averages out over a long window, and a wrong prediction doesn't.
                noise = (rms_errors[channel] + 1e-3) / max(config.window_seconds, 1.0) ** 0.5
                self._slopes[index] = max(MIN_EXTRAPOLATION_ERROR / noise, 1.0)
                if config.source in CROSS_CHANNEL_SOURCES:
                    self._distance_indices[index] = channel
        memory_samples = [
            max(rate * config.window_seconds, rate * config.smoothing_seconds, 1)
            for config, _ in columns
        ]
        self._gains = 1 / np.array(memory_samples)

    def compute_threshold_scale(self, residuals: PredictionResiduals) -> FloatArray:
        """Return each statistic's alarm threshold multiplier, shape (sample, column).

        It is 1 inside the training range, and grows with the inputs' distance from it. The distance
        is stored and decays over later samples, so pass each block once, in order.
        """
        inputs = residuals.inputs
        distances = _compute_distances(
            inputs.signals,
            inputs.commands,
            residuals.steps,
            inputs.age,
            inputs.rate_error,
            self._signals.typical_rate_error,
            self._signals.ranges,
            self._retention,
            self._input_distances,
        )
        return _convert_distances_to_scales(
            distances, self._distance_indices, self._slopes, self._gains, self._average_distances
        )
