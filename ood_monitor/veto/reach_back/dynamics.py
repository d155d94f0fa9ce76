"""Predicts the variables one sample ahead, with the general model or the servo model."""

import math

from numba import uint64

from ood_monitor.model.veto.reach_back_parameters import COSINE, DRAG, LINEAR, SINE
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel
from ood_monitor.veto.reach_back.context import ReachBackContext
from ood_monitor.veto.reach_back.servos import step_servo_model


@jit_kernel(forceinline=True)
def evaluate_basis(basis: int, value: float, parameter: float) -> float:
    """Return the basis function `basis` (LINEAR, SINE, COSINE, DRAG or FRICTION) of `value`.

    `parameter` is an offset, the radians per unit, or the speed at which friction saturates.
    """
    if basis == LINEAR:
        return value - parameter
    if basis == SINE:
        return math.sin(value * parameter)
    if basis == COSINE:
        return math.cos(value * parameter)
    if basis == DRAG:
        return value * abs(value)
    return value / math.sqrt(value * value + parameter * parameter)


@jit_kernel(forceinline=True)
def _step_general_model(context: ReachBackContext, member: int) -> None:
    """Advance the predicted channels and hidden states by one sample, as sums of terms."""
    parameters, workspace = context.parameters, context.workspace
    predicted, change, nodes = workspace.predicted, workspace.change, workspace.node_values
    left, right = parameters.left_operand, parameters.right_operand
    weights, first_term = parameters.term_weights[member], parameters.first_term
    nodes[0] = 1.0
    # Unsigned indices spare the innermost loops the test for a negative one.
    for node in range(uint64(1), uint64(parameters.factor_count)):
        value = predicted[left[node]]
        nodes[node] = evaluate_basis(right[node], value, parameters.basis_parameter[node])
    for node in range(uint64(parameters.factor_count), uint64(parameters.node_count)):
        nodes[node] = nodes[left[node]] * nodes[right[node]]
    for channel in range(parameters.channel_count):
        total = 0.0
        for term in range(uint64(first_term[channel]), uint64(first_term[channel + 1])):
            total += weights[term] * nodes[parameters.term_node[term]]
        change[channel] = total
        predicted[channel] += total
    for hidden in range(parameters.channel_count, parameters.state_count):
        change[hidden] = change[parameters.state_source[hidden]] - predicted[hidden]
        predicted[hidden] += change[hidden]


@jit_kernel(forceinline=True)
def advance_prediction(context: ReachBackContext, member: int) -> None:
    """Advance `workspace.predicted` by one sample, and store its step in `workspace.change`.

    `member` is the row of `term_weights` or of `servo_settings` to use; 0 is the best fit.
    """
    parameters = context.parameters
    predicted, change = context.workspace.predicted, context.workspace.change
    if parameters.uses_servos:
        step_servo_model(context, member)
    else:
        _step_general_model(context, member)
    # Age the command history. The newest command stays in force.
    axis_count = parameters.command_count
    for tap in range(parameters.variable_count - 1, parameters.state_count + axis_count - 1, -1):
        change[tap] = predicted[tap - axis_count] - predicted[tap]
        predicted[tap] = predicted[tap - axis_count]


@jit_kernel()
def start_prediction(context: ReachBackContext, command: FloatArray) -> None:
    """Reset `workspace.predicted` to the estimate, with `command` as the newest command."""
    parameters, workspace = context.parameters, context.workspace
    for variable in range(parameters.variable_count):
        workspace.predicted[variable] = workspace.estimate[variable]
    for axis in range(parameters.command_count):
        workspace.predicted[parameters.state_count + axis] = command[axis]
    for channel in range(parameters.channel_count):
        workspace.path_length[channel] = workspace.unmeasured_path_length[channel]
