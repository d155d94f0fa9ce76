"""Fits dynamics and observer together, by Gauss-Newton on the observer's prediction errors.

Plain least squares takes sensor noise for motion, and under feedback it biases commands' effects.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ood_monitor.signals.samples import FloatArray, Samples
from ood_monitor.training.veto.chunks import WARM_UP_ROW_COUNT, stack_lagged, take_leading_chunks
from ood_monitor.training.veto.general.dynamics import STATE, Dynamics
from ood_monitor.training.veto.general.term_selection import invert_gram_matrix
from ood_monitor.utils.jit import jit_kernel
from ood_monitor.veto.reach_back.context import ReachBackContext
from ood_monitor.veto.reach_back.dynamics import advance_prediction, start_prediction
from ood_monitor.veto.reach_back.observer import update_estimate

# Errors beyond this many standard deviations, such as a collision's, count only linearly.
HUBER_THRESHOLD = 3.0
# A large model is fitted to fewer rows, to bound the time of an iteration.
MAX_ITERATION_OPERATIONS = 4 * 10**9
MIN_ROW_COUNT = 2000
# A parameter is kept if its squared t statistic reaches the first, and the second for each row.
# An iteration that lowers the loss by less than the first is the last.
MIN_SQUARED_T = 12.0
MIN_SQUARED_T_PER_ROW = 0.003
# The perturbation of a variable for a finite difference.
DIFFERENCE_STEP = 1e-6


@jit_kernel()
def compute_jacobian(context: ReachBackContext, command: FloatArray, out: FloatArray) -> None:
    """Write to `out[i, j]` the derivative of the next variable i by variable j, at the estimate.

    It leaves `workspace.predicted` one step after the estimate, under `command`.
    """
    predicted = context.workspace.predicted
    for variable in range(out.shape[1]):
        start_prediction(context, command)
        predicted[variable] += DIFFERENCE_STEP
        advance_prediction(context, 0)
        for row in range(out.shape[0]):
            out[row, variable] = predicted[row]
    start_prediction(context, command)
    advance_prediction(context, 0)
    for row in range(out.shape[0]):
        for variable in range(out.shape[1]):
            out[row, variable] = (out[row, variable] - predicted[row]) / DIFFERENCE_STEP


@jit_kernel()
def _add_scaled_row(
    target: FloatArray, target_row: int, scale: float, source: FloatArray, source_row: int
) -> None:
    """Add `scale * source[source_row]` to `target[target_row]`, without a temporary array."""
    if scale != 0.0:
        for column in range(target.shape[1]):
            target[target_row, column] += scale * source[source_row, column]


@jit_kernel()
def _compute_sensitivities(
    context: ReachBackContext,
    state: FloatArray,
    applied: FloatArray,
    gain_indices: NDArray[np.int64],
    buffers: tuple[FloatArray, ...],
    out: FloatArray,
) -> None:
    """Write to `out`, (rows, channels, parameters), each prediction's derivative by each parameter.

    The parameters are the weights, and then the observer gains at `gain_indices`, (gains, 2).
    `buffers` are zeroed arrays for the Jacobian, and for the derivatives of the states before and
    after the observer's correction.
    """
    parameters, workspace = context.parameters, context.workspace
    jacobian, prior, posterior = buffers
    channel_count, first_term = parameters.channel_count, parameters.first_term
    term_count = first_term[channel_count]
    for sample in range(len(state)):
        compute_jacobian(context, applied[sample], jacobian)
        update_estimate(context, state[sample], applied[sample], sample == 0)
        for row in range(parameters.state_count):
            for column in range(prior.shape[1]):
                prior[row, column] = 0.0
            for other in range(parameters.state_count):
                _add_scaled_row(prior, row, jacobian[row, other], posterior, other)
            channel = row if row < channel_count else parameters.state_source[row]
            for term in range(first_term[channel], first_term[channel + 1]):
                prior[row, term] += workspace.node_values[parameters.term_node[term]]
        for row in range(parameters.state_count):
            for column in range(prior.shape[1]):
                posterior[row, column] = prior[row, column]
            for channel in range(channel_count):
                gain = parameters.observer_gain[row, channel]
                _add_scaled_row(posterior, row, -gain, prior, channel)
        for index in range(len(gain_indices)):
            innovation = workspace.innovation[gain_indices[index, 1]]
            posterior[gain_indices[index, 0], term_count + index] += innovation
        for row in range(parameters.state_count):
            # An estimate that was set from the measurement doesn't depend on the parameters.
            is_measured = sample == 0 or workspace.is_clamped[row] > 0
            for column in range(prior.shape[1]):
                if is_measured:
                    posterior[row, column] = 0.0
                if row < channel_count:
                    out[sample, row, column] = prior[row, column]


@jit_kernel()
def _observe_chunk(
    context: ReachBackContext,
    state: FloatArray,
    applied: FloatArray,
    estimates: FloatArray,
    errors: FloatArray,
) -> None:
    """Run the observer over one chunk, and write each row's `estimates` and prediction `errors`."""
    for sample in range(len(state)):
        update_estimate(context, state[sample], applied[sample], sample == 0)
        for variable in range(context.parameters.variable_count):
            estimates[sample, variable] = context.workspace.estimate[variable]
        for channel in range(context.parameters.channel_count):
            errors[sample, channel] = context.workspace.innovation[channel]


@dataclass(frozen=True)
class ObserverTrace:
    """Each chunk's `estimates`, (rows, variables), and one-step `errors`, (rows, channels)."""

    estimates: list[FloatArray]
    errors: list[FloatArray]


def run_observer(dynamics: Dynamics, chunks: Sequence[Samples]) -> ObserverTrace:
    """Return the observer's estimates and prediction errors, restarting it at each chunk."""
    context = dynamics.make_context()
    estimates = [np.empty((len(chunk), context.parameters.variable_count)) for chunk in chunks]
    errors = [np.empty((len(chunk), context.parameters.channel_count)) for chunk in chunks]
    for chunk, *outputs in zip(chunks, estimates, errors, strict=True):
        _observe_chunk(context, chunk.state.copy(), chunk.applied.copy(), *outputs)
    return ObserverTrace(estimates, errors)


def estimate_noise(errors: FloatArray) -> FloatArray:
    """Return each column's root mean square, with `errors` clipped at the 99th percentile."""
    sizes = np.abs(errors)
    return np.sqrt(np.mean(np.minimum(sizes, np.quantile(sizes, 0.99, axis=0)) ** 2, axis=0))


def refine_dynamics(
    dynamics: Dynamics,
    chunks: Sequence[Samples],
    min_noise: FloatArray,
    max_iterations: int,
    prune: bool = False,
) -> Dynamics:
    """Return `dynamics` after Levenberg-Marquardt iterations on its weights and observer gains.

    No column's noise is taken to be below `min_noise`. `prune` drops insignificant parameters.
    """
    columns = dynamics.columns
    row_operations = len(columns) * (len(dynamics.parameter_vector) + 1) ** 2
    row_count = max(MAX_ITERATION_OPERATIONS // row_operations, MIN_ROW_COUNT)
    chunks = take_leading_chunks(chunks, row_count)
    damping = 1e-9
    errors = run_observer(dynamics, chunks).errors
    for _ in range(max_iterations):
        noise = dynamics.noise.copy()
        noise[columns] = np.maximum(estimate_noise(stack_lagged(errors, 0)), min_noise[columns])
        dynamics = replace(dynamics, noise=noise)
        errors = run_observer(dynamics, chunks).errors
        hessian, gradient = _build_normal_equations(dynamics, chunks, errors)
        initial_loss = loss = _compute_loss(dynamics, errors)
        while damping < 1e3:
            step = invert_gram_matrix(hessian, damping) @ gradient
            trial = dynamics.with_parameter_vector(dynamics.parameter_vector + step)
            trial_errors = run_observer(trial, chunks).errors
            if (trial_loss := _compute_loss(trial, trial_errors)) < initial_loss:
                dynamics, errors, loss, damping = trial, trial_errors, trial_loss, damping / 100
                break
            damping = max(damping * 30, 1e-5)
        if initial_loss - loss < MIN_SQUARED_T:
            break
    min_squared_t = max(MIN_SQUARED_T, MIN_SQUARED_T_PER_ROW * sum(map(len, chunks)))
    return _prune_parameters(dynamics, hessian, min_squared_t) if prune else dynamics


def _compute_loss(dynamics: Dynamics, errors: Sequence[FloatArray]) -> float:
    """Return the summed Huber loss of the prediction errors, in units of each channel's noise."""
    sizes = np.abs(stack_lagged(errors, 0)) / dynamics.noise[dynamics.columns]
    clipped = np.minimum(sizes, HUBER_THRESHOLD)
    return float(np.sum(clipped * (2 * sizes - clipped)))


def _build_normal_equations(
    dynamics: Dynamics, chunks: Sequence[Samples], errors: Sequence[FloatArray]
) -> tuple[FloatArray, FloatArray]:
    """Return the Gauss-Newton Hessian of the Huber loss, and its negative gradient."""
    context, states = dynamics.make_context(), dynamics.states
    state_count, parameter_count = len(states), len(dynamics.parameter_vector)
    pairs = [
        (states.index(state), dynamics.columns.index(column))
        for state, column in dynamics.observer_gains
    ]
    gain_indices, noise = np.array(pairs, np.int64).reshape(-1, 2), dynamics.noise[dynamics.columns]
    hessian, gradient = np.zeros((parameter_count, parameter_count)), np.zeros(parameter_count)
    for chunk, error in zip(chunks, errors, strict=True):
        jacobian = np.zeros((state_count, state_count))
        buffers = (jacobian, *np.zeros((2, state_count, parameter_count)))
        sensitivities = np.empty((len(chunk), len(noise), parameter_count))
        _compute_sensitivities(
            context, chunk.state.copy(), chunk.applied.copy(), gain_indices, buffers, sensitivities
        )
        scale = 1 / noise / np.sqrt(np.maximum(np.abs(error) / noise / HUBER_THRESHOLD, 1.0))
        sensitivities *= scale[..., None]
        rows = sensitivities[WARM_UP_ROW_COUNT:].reshape(-1, parameter_count)
        hessian += rows.T @ rows
        gradient += (error * scale)[WARM_UP_ROW_COUNT:].ravel() @ rows
    return hessian, gradient


def _prune_parameters(dynamics: Dynamics, hessian: FloatArray, min_squared_t: float) -> Dynamics:
    """Return `dynamics` without the parameters that the data can't distinguish from zero.

    Far from the data they only add error. A channel's gain on its own measurement always stays.
    """
    values, covariance = dynamics.parameter_vector, invert_gram_matrix(hessian)
    is_own_gain = [
        state.role == STATE and state.column == column for state, column in dynamics.observer_gains
    ]
    is_removable = ~np.array([False] * len(dynamics.weights) + is_own_gain)
    while is_removable.any():
        variance = np.where(is_removable, np.diag(covariance), 1.0)
        squared_t = np.where(is_removable, values**2 / variance, np.inf)
        weakest = squared_t.argmin()
        if squared_t[weakest] >= min_squared_t:
            break
        # Condition the other parameters on this one being zero.
        coupling = covariance[weakest] / covariance[weakest, weakest]
        values = values - coupling * values[weakest]
        covariance = covariance - np.outer(coupling, covariance[weakest])
        values[weakest], is_removable[weakest] = 0.0, False
    dynamics = dynamics.with_parameter_vector(values)
    return replace(
        dynamics,
        weights={key: value for key, value in dynamics.weights.items() if value},
        observer_gains={key: value for key, value in dynamics.observer_gains.items() if value},
    )
