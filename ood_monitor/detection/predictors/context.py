"""The predictors' inputs: a fixed set of features of each signal's and command's past."""

import math

import numpy as np

from ood_monitor.detection.predictors.projection import Projection
from ood_monitor.detection.signals import SETTLING_SAMPLES
from ood_monitor.model.predictor import FEATURE_BLOCK_COUNT, HIDDEN_INPUT_BLOCK_COUNT
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel

LAG_COUNT = SETTLING_SAMPLES
# The time constants of each input's exponential averages.
AVERAGE_SECONDS = (0.2, 0.6, 2.0)

# Features come in blocks, with a column for each signal and command. The random layer's outputs
# and a constant 1 end each row. Only the first block depends on the current sample.
STEP_BLOCK = 0
PREVIOUS_VALUE_BLOCK = 1
FIRST_PAST_STEP_BLOCK = 2
# Each average, minus the previous value.
FIRST_AVERAGE_BLOCK = FIRST_PAST_STEP_BLOCK + LAG_COUNT - 1
# A smooth absolute value of the shorter averages, for effects such as drag.
FIRST_MAGNITUDE_BLOCK = FIRST_AVERAGE_BLOCK + len(AVERAGE_SECONDS)
MAGNITUDE_BLOCK_COUNT = FEATURE_BLOCK_COUNT - FIRST_MAGNITUDE_BLOCK


@jit_kernel()
def _compute_feature_blocks(
    values: FloatArray,
    age: FloatArray,
    gains: FloatArray,
    hidden_unit_count: int,
    lags: FloatArray,
    averages: FloatArray,
) -> FloatArray:
    """Return a predictor feature row for each row of `values`, with the hidden units unset.

    Updates `lags` (each input's latest values) and `averages` (its exponential averages, at the
    rates `gains`) in place. Both restart where `age` is 0.
    """
    width = values.shape[1]
    out = np.empty((len(values), FEATURE_BLOCK_COUNT * width + hidden_unit_count + 1))
    for t in range(len(values)):
        row = out[t]
        for i in range(width):
            value = values[t, i]
            if age[t] == 0:
                for k in range(LAG_COUNT):
                    lags[k, i] = value
                for k in range(len(gains)):
                    averages[k, i] = value
            row[STEP_BLOCK * width + i] = value - lags[0, i]
            row[PREVIOUS_VALUE_BLOCK * width + i] = lags[0, i]
            for k in range(LAG_COUNT - 1):
                row[(FIRST_PAST_STEP_BLOCK + k) * width + i] = lags[k, i] - lags[k + 1, i]
            for k in range(MAGNITUDE_BLOCK_COUNT):
                row[(FIRST_MAGNITUDE_BLOCK + k) * width + i] = math.sqrt(1 + averages[k, i] ** 2)
            for k in range(len(gains)):
                row[(FIRST_AVERAGE_BLOCK + k) * width + i] = averages[k, i] - lags[0, i]
                averages[k, i] += max(gains[k], 1 / (age[t] + 1)) * (value - averages[k, i])
            for k in range(LAG_COUNT - 1, 0, -1):
                lags[k, i] = lags[k - 1, i]
            lags[0, i] = value
        row[-1] = 1.0
    return out


@jit_kernel()
def _write_activations(sums: FloatArray, biases: FloatArray, features: FloatArray) -> None:
    """Write x / sqrt(1 + x**2), for x = `sums + biases`, to the hidden units in `features`."""
    for t in range(len(sums)):
        activations = features[t, -1 - len(biases) :]
        for j in range(len(biases)):
            total = sums[t, j] + biases[j]
            activations[j] = total / math.sqrt(1 + total * total)


class ContextFeatures:
    """Computes the predictors' features. `hidden_layer` is as in PredictorComponent."""

    def __init__(self, hidden_layer: FloatArray, effective_rate: float) -> None:
        input_count = len(hidden_layer) // HIDDEN_INPUT_BLOCK_COUNT
        self._project_hidden, self._biases = Projection(hidden_layer[:-1]), hidden_layer[-1]
        self._gains = 1 / (effective_rate * np.array(AVERAGE_SECONDS))
        self._lags = np.zeros((LAG_COUNT, input_count))
        self._averages = np.zeros((len(AVERAGE_SECONDS), input_count))

    def compute_features(self, values: FloatArray, age: FloatArray) -> FloatArray:
        """Return a row of features for each row of `values`, which has signals, then commands.

        The history carries over from the previous call, and restarts where `age` is 0.
        """
        features = _compute_feature_blocks(
            values, age, self._gains, len(self._biases), self._lags, self._averages
        )
        _write_activations(self._project_hidden(features), self._biases, features)
        return features
