"""Predicts each residual's variance from what the rest of the robot is doing.

A landing shakes every channel and a broken sensor only one. So a channel's expected variance is
a learned sum of terms that never depend on the channel itself: the time since the start, the size
of the commands, and the other channels' prediction errors and distances from their means.
"""

import math

import numpy as np

from ood_monitor.detection.timing import MIN_TIMING_ERROR_STD, STEP_KIND_COUNT
from ood_monitor.model.predictor import VARIANCE_TERM_COUNT
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel

# The time constants of the terms that decay after a restart, while the predictors settle.
STARTUP_DECAY_SAMPLES = 3.0
STARTUP_DECAY_SECONDS = (0.5, 2.5)
# The time constants over which the activity terms are averaged.
AVERAGE_SECONDS = (0.1, 0.5, 2.0)
# Each input's contribution is clipped here, so that one extreme input can't mask the others.
MAX_CONTRIBUTION = 100.0

# The first terms are the constant and those that decay.
STARTUP_TERM_COUNT = 2 + len(STARTUP_DECAY_SECONDS)
# The rest are four measures of activity, each as it is now and as each of its averages.
_COMMAND_SIZE, _COMMAND_STEP, _OTHERS_ERROR, _OTHERS_DISTANCE = range(4)
_TIME_SCALE_COUNT = 1 + len(AVERAGE_SECONDS)


@jit_kernel()
def _compute_terms(
    own_errors: FloatArray,
    values: FloatArray,
    steps: FloatArray,
    age: FloatArray,
    effective_rate: float,
    averages: FloatArray,
) -> FloatArray:
    """Return the terms (sample, term, channel) whose weighted sum is a residual's variance.

    They are a constant, decays since the last restart, and squared exponential averages of the
    commands' and other channels' activity. Updates those `averages` in place.
    """
    channel_count = own_errors.shape[1]
    command_count = values.shape[1] - channel_count
    out = np.empty((len(age), VARIANCE_TERM_COUNT, channel_count))
    activity = np.empty((4, channel_count))
    other_count = max(channel_count - 1, 1)
    for t in range(len(age)):
        out[t, 0] = 1.0
        out[t, 1] = math.exp(-2 * age[t] / STARTUP_DECAY_SAMPLES)
        for k, seconds in enumerate(STARTUP_DECAY_SECONDS):
            out[t, 2 + k] = math.exp(-2 * age[t] / (seconds * effective_rate))
        command_size = command_step = total_error = total_distance = 0.0
        for i in range(channel_count, channel_count + command_count):
            command_size += min(values[t, i] ** 2, MAX_CONTRIBUTION) / command_count
            command_step += min(abs(steps[t, i]), MAX_CONTRIBUTION) / command_count
        for i in range(channel_count):
            activity[_OTHERS_ERROR, i] = min(abs(own_errors[t, i]), MAX_CONTRIBUTION)
            activity[_OTHERS_DISTANCE, i] = min(values[t, i] ** 2, MAX_CONTRIBUTION)
            total_error += activity[_OTHERS_ERROR, i]
            total_distance += activity[_OTHERS_DISTANCE, i]
        for i in range(channel_count):
            activity[_COMMAND_SIZE, i], activity[_COMMAND_STEP, i] = command_size, command_step
            own_error, own_distance = activity[_OTHERS_ERROR, i], activity[_OTHERS_DISTANCE, i]
            activity[_OTHERS_ERROR, i] = (total_error - own_error) / other_count
            activity[_OTHERS_DISTANCE, i] = (total_distance - own_distance) / other_count
        for scale in range(_TIME_SCALE_COUNT):
            gain = 1.0
            if scale:
                gain = max(1 / (AVERAGE_SECONDS[scale - 1] * effective_rate), 1 / (age[t] + 1))
            for measure in range(4):
                term = measure * _TIME_SCALE_COUNT + scale
                for i in range(channel_count):
                    averages[term, i] = (1 - gain) * averages[term, i] + gain * activity[measure, i]
                    out[t, STARTUP_TERM_COUNT + term, i] = averages[term, i] ** 2
    return out


@jit_kernel()
def predict_residual_std(
    terms: FloatArray, weights: FloatArray, timing_error: FloatArray
) -> FloatArray:
    """Return each residual's standard deviation, shape (sample, kind, channel).

    `terms` is (sample, term, channel) and `weights` is (kind, term, channel). A sample's
    `timing_error`, in periods, adds variance for `PredictorKind.OWN` and `PredictorKind.NEXT`.
    """
    out = np.zeros((len(terms), len(weights), terms.shape[2]))
    for t in range(len(out)):
        for kind in range(len(weights)):
            variance = out[t, kind]
            inflation = timing_error[t] ** 2 * (kind < STEP_KIND_COUNT)
            for term in range(VARIANCE_TERM_COUNT):
                for i in range(len(variance)):
                    variance[i] += weights[kind, term, i] * terms[t, term, i]
            for i in range(len(variance)):
                variance[i] = math.sqrt(
                    variance[i] + inflation * (variance[i] + MIN_TIMING_ERROR_STD**2)
                )
    return out


class VarianceTerms:
    """Computes the terms of the variance model over a stream of samples."""

    def __init__(self, channel_count: int, effective_rate: float) -> None:
        self._effective_rate = effective_rate
        self._averages = np.zeros((VARIANCE_TERM_COUNT - STARTUP_TERM_COUNT, channel_count))

    def compute_terms(
        self, own_errors: FloatArray, values: FloatArray, steps: FloatArray, age: FloatArray
    ) -> FloatArray:
        """Return the variance model's terms (sample, term, channel), and update its averages.

        `own_errors` has each signal's `PredictorKind.OWN` residual relative to its typical size.
        `values`, and their first differences `steps`, have a column for each signal, then each
        command.
        """
        return _compute_terms(own_errors, values, steps, age, self._effective_rate, self._averages)
