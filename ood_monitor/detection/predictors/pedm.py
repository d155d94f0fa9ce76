"""PEDM: the error of a probabilistic ensemble's best particle (Haider et al., 2023).

Each member predicts a Gaussian for the next state, and the score is the least mean squared error
of 1,000 particles drawn from them. The published method draws afresh at each step. Here the
standard normal draws are made once and stored in the model, so the score is one valid outcome of
the published one, and the same stream always gives the same scores.

A linear model predicts first. The networks predict its residual, in units of that residual's
typical size, so no channel outweighs another through its units.
"""

import numpy as np

from ood_monitor.detection.statistics.dexter import MAX_STANDARDIZED_INPUT
from ood_monitor.model.published import Float32Array, PedmComponent
from ood_monitor.signals.samples import BoolArray, FloatArray
from ood_monitor.utils.jit import jit_kernel

# The bounds of a member's log standard deviation, which keep its likelihood finite.
MIN_LOG_STD, MAX_LOG_STD = -4.0, 3.0

_ZERO, _ONE = np.float32(0), np.float32(1)
_FUSED_MULTIPLY_ADD = {"contract"}


class Pedm:
    """Scores a stream of samples by how well the ensemble predicted each from the one before."""

    def __init__(self, component: PedmComponent) -> None:
        self._trained_arrays = (
            component.standardization,
            component.linear_weights,
            *component.layers,
            component.particle_noise,
        )
        # The last state, standardized; NaN until there is one.
        self._previous_state = np.full(component.particle_noise.shape[1], np.nan)

    def score(self, signals: FloatArray, commands: FloatArray, restart: BoolArray) -> FloatArray:
        """Return the squared errors (sample, channel) of the particle nearest to each sample.

        A sample with no predecessor, such as one at which `restart` is set, gets NaN. The last
        sample is kept as the predecessor for the next call.
        """
        # Copies have one memory layout, so no caller can cause another compilation.
        return _compute_errors(
            np.array(signals, np.float64, order="C"),
            np.array(commands, np.float64, order="C"),
            np.array(restart, np.bool_),
            self._previous_state,
            *self._trained_arrays,
        )


@jit_kernel()
def _compute_errors(
    signals: FloatArray,
    commands: FloatArray,
    restart: BoolArray,
    previous_state: FloatArray,
    standardization: FloatArray,
    linear_weights: FloatArray,
    first_layer: Float32Array,
    second_layer: Float32Array,
    output_layer: Float32Array,
    particle_noise: Float32Array,
) -> FloatArray:
    """Return the squared errors (sample, channel) of the predicted particle nearest each sample.

    They are NaN at a `restart` or with no predecessor. `previous_state` is overwritten with the
    last standardized sample. The trained arrays are those of PedmComponent.
    """
    sample_count, channel_count = signals.shape
    input_count = standardization.shape[1]
    errors = np.empty((sample_count, channel_count))
    # The previous state, the command, the state and 1.
    transition = np.empty(input_count + channel_count + 1)
    linear_residual = np.empty(channel_count)
    width = max(input_count, 2 * channel_count, second_layer.shape[2], particle_noise.shape[2])
    scratch = np.empty((4, width), np.float32)
    inputs, hidden, second_hidden, distances = scratch[0], scratch[1], scratch[2], scratch[3]
    output = hidden  # the first layer's activations are no longer needed by then
    transition[-1] = 1.0
    for t in range(sample_count):
        for i in range(channel_count):
            transition[i] = previous_state[i]
            previous_state[i] = _standardize_input(signals[t, i], standardization, i)
            transition[input_count + i] = previous_state[i]
        if restart[t] or np.isnan(transition[0]):
            for i in range(channel_count):
                errors[t, i] = np.nan
            continue
        for i in range(channel_count, input_count):
            transition[i] = _standardize_input(commands[t, i - channel_count], standardization, i)
        for i in range(input_count):
            inputs[i] = transition[i]
        _compute_linear_residual(linear_weights, transition, linear_residual)
        min_distance = np.inf
        for member in range(len(particle_noise)):
            _apply_layer(first_layer[member], inputs, hidden, True)
            _apply_layer(second_layer[member], hidden, second_hidden, True)
            _apply_layer(output_layer[member], second_hidden, output, False)
            min_distance = _update_best_particle(
                output, linear_residual, particle_noise[member], distances, min_distance, errors[t]
            )
    return errors


@jit_kernel()
def _standardize_input(value: float, standardization: FloatArray, index: int) -> float:
    """Return (`value` - center) * gain for input `index`, clipped to MAX_STANDARDIZED_INPUT."""
    standardized = (value - standardization[0, index]) * standardization[1, index]
    return min(max(standardized, -MAX_STANDARDIZED_INPUT), MAX_STANDARDIZED_INPUT)


@jit_kernel(fastmath=_FUSED_MULTIPLY_ADD)
def _compute_linear_residual(weights: FloatArray, transition: FloatArray, out: FloatArray) -> None:
    """Write `transition @ weights`, clipped to MAX_STANDARDIZED_INPUT in magnitude, to `out`."""
    for j in range(len(out)):
        total = 0.0
        for i in range(len(transition)):
            total += transition[i] * weights[i, j]
        out[j] = min(max(total, -MAX_STANDARDIZED_INPUT), MAX_STANDARDIZED_INPUT)


@jit_kernel(fastmath=_FUSED_MULTIPLY_ADD)
def _apply_layer(
    weights: Float32Array, inputs: Float32Array, out: Float32Array, use_silu: bool
) -> None:
    """Write a dense layer's output to `out`. The last row of `weights` holds the biases."""
    input_count, output_count = len(weights) - 1, weights.shape[1]
    for j in range(output_count):
        out[j] = weights[input_count, j]
    for i in range(input_count):
        value = inputs[i]
        for j in range(output_count):
            out[j] += value * weights[i, j]
    if use_silu:
        for j in range(output_count):
            out[j] *= _compute_sigmoid(out[j])


@jit_kernel(fastmath=_FUSED_MULTIPLY_ADD)
def _update_best_particle(
    output: Float32Array,
    target: FloatArray,
    noise: Float32Array,
    distances: Float32Array,
    min_distance: float,
    errors: FloatArray,
) -> float:
    """Return the least of `min_distance` and one member's particles' squared distances to `target`.

    If a particle is nearer than `min_distance`, its squared errors are written to `errors`. The
    member's `output` and the scratch array `distances` are overwritten.
    """
    channel_count, particle_count = noise.shape
    mean_error, std = output[:channel_count], output[channel_count:]
    for i in range(channel_count):
        mean_error[i] -= target[i]
        std[i] = _approximate_exp(
            np.float32(MIN_LOG_STD)
            + np.float32(MAX_LOG_STD - MIN_LOG_STD) * _compute_sigmoid(std[i])
        )
    for particle in range(particle_count):
        distances[particle] = 0.0
    for i in range(channel_count):
        offset, scale = mean_error[i], std[i]
        for particle in range(particle_count):
            error = offset + scale * noise[i, particle]
            distances[particle] += error * error
    # Positive floats sort as their bit patterns do, and a search of integers vectorizes.
    bits = distances.view(np.int32)
    min_bits, best = bits[0], 0
    for particle in range(particle_count):
        min_bits = min(min_bits, bits[particle])
    while bits[best] != min_bits:
        best += 1
    if distances[best] < min_distance:
        min_distance = distances[best]
        for i in range(channel_count):
            errors[i] = (mean_error[i] + std[i] * noise[i, best]) ** 2
    return min_distance


@jit_kernel(fastmath=_FUSED_MULTIPLY_ADD)
def _compute_sigmoid(x: np.float32) -> np.float32:
    """Return approximately 1 / (1 + exp(-x)), or exactly 0 if `x` is -32 or less."""
    return _ONE / (_ONE + _approximate_exp(-min(x, np.float32(32)))) if x > -32 else _ZERO


@jit_kernel(fastmath=_FUSED_MULTIPLY_ADD)
def _approximate_exp(x: np.float32) -> np.float32:
    """Return exp(x) as a series for exp(x / 32), squared five times. Unlike C's, it vectorizes."""
    reduced = x * np.float32(1 / 32)
    result = _ONE
    for term in range(8, 0, -1):
        result = _ONE + result * reduced * np.float32(1 / term)
    for _ in range(5):
        result *= result
    return result
