"""Estimates the variables from noisy samples, by correcting the model's one-step prediction."""

import math

from ood_monitor.model.veto.reach_back_parameters import HEADING, X, Y
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel
from ood_monitor.veto.reach_back.chain import compute_tip
from ood_monitor.veto.reach_back.clearance import PATH_ERROR_FRACTION
from ood_monitor.veto.reach_back.context import ReachBackContext
from ood_monitor.veto.reach_back.dynamics import advance_prediction, start_prediction

# One sample corrects a servo's output by at most this fraction of its command's span, so that a
# jump in the pose is not mistaken for a speed.
MAX_CORRECTION_FRACTION = 0.1


@jit_kernel(forceinline=True)
def compute_quaternion_heading(state: FloatArray, x_column: int) -> float:
    """Return the yaw, in radians, of the quaternion (x, y, z, w) that starts at `x_column`.

    Neither the quaternion's sign nor its norm affects the result.
    """
    x, y, z, w = state[x_column], state[x_column + 1], state[x_column + 2], state[x_column + 3]
    return math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)


@jit_kernel()
def read_channel(context: ReachBackContext, state: FloatArray, channel: int) -> float:
    """Return the measurement of a modeled channel, given all the columns of a sample's `state`."""
    parameters = context.parameters
    if parameters.has_quaternion_heading and channel == HEADING:
        return compute_quaternion_heading(state, parameters.state_source[channel])
    return float(state[parameters.state_source[channel]])


@jit_kernel()
def wrap_difference(difference: float, period: float) -> float:
    """Return `difference` wrapped to within half a `period` of zero; unchanged if `period` is 0."""
    if period > 0.0:
        return difference - period * math.floor(difference / period + 0.5)
    return difference


@jit_kernel()
def _estimate_servo_outputs(context: ReachBackContext, applied: FloatArray, is_reset: bool) -> None:
    """Update the servos' outputs in `workspace.estimate`, whose channels must be up to date.

    Also updates `tip_offset`, and rotates a base's x and y `innovation` into its own frame.
    """
    parameters, workspace = context.parameters, context.workspace
    estimate, errors = workspace.estimate, workspace.innovation
    axis_count = parameters.command_count
    if parameters.is_planar:
        # The servos act in the base's own frame.
        heading = estimate[HEADING] * math.tau / parameters.period[HEADING]
        cosine, sine, x_error, y_error = math.cos(heading), math.sin(heading), errors[X], errors[Y]
        errors[X], errors[Y] = cosine * x_error + sine * y_error, cosine * y_error - sine * x_error
    for axis in range(axis_count):
        row, correction = parameters.channel_count + axis, 0.0
        for channel in range(parameters.channel_count):
            correction += parameters.observer_gain[row, channel] * errors[channel]
        max_correction = MAX_CORRECTION_FRACTION * parameters.command_span[axis]
        correction = min(max(correction, -max_correction), max_correction)
        output = applied[axis] if is_reset else workspace.predicted[row] + correction
        change = 0.0 if is_reset else workspace.predicted[row + axis_count]
        if parameters.feedback_scale[axis]:
            output = parameters.feedback_scale[axis] * estimate[parameters.feedback_channel[axis]]
            output += parameters.feedback_offset[axis]
            if is_reset:
                newest_tap = parameters.state_count + axis
                for tap in range(newest_tap, parameters.variable_count, axis_count):
                    estimate[tap] = output
        # Sensor noise must not make a stationary robot seem to creep, or it couldn't turn.
        elif applied[axis] == 0 and abs(output) < parameters.standstill_threshold[axis]:
            output = change = 0.0
        estimate[row], estimate[row + axis_count] = output, change
    tip = compute_tip(context, estimate)
    first_tip_channel = parameters.channel_count - parameters.tip_channel_count
    for index in range(parameters.tip_channel_count):
        workspace.tip_offset[index] = estimate[first_tip_channel + index] - tip[index]


@jit_kernel(forceinline=True)
def _update_unmeasured_path(
    context: ReachBackContext, channel: int, is_missing: bool, is_reset: bool
) -> None:
    """Update a channel's `unmeasured_path_length`: travel that no measurement has confirmed.

    It grows while the channel `is_missing`, is a decaying sum of slip for a base, and is otherwise
    0.
    """
    workspace, lengths = context.workspace, context.workspace.unmeasured_path_length
    if is_missing:
        lengths[channel] = workspace.path_length[channel]
    elif workspace.step_slip and channel < HEADING and not is_reset:
        # A slide outlasts its cause, and the estimate takes in only part of each measurement.
        lengths[channel] += workspace.step_slip / PATH_ERROR_FRACTION
        lengths[channel] *= 1 - context.parameters.observer_gain[channel, channel]
    else:
        lengths[channel] = 0.0


@jit_kernel()
def update_estimate(
    context: ReachBackContext, state: FloatArray, applied: FloatArray, is_restart: bool
) -> None:
    """Update `workspace.estimate` from a sample's `state`, and the command `applied` before it.

    At a restart, or if the prediction isn't finite, it is reset to the measurement. A channel
    measured as NaN follows the prediction. Also sets `innovation`, overwrites `predicted`, and
    increments `samples_since_request`.
    """
    parameters, workspace = context.parameters, context.workspace
    estimate, predicted, innovation = workspace.estimate, workspace.predicted, workspace.innovation
    start_prediction(context, applied)
    advance_prediction(context, 0)
    is_reset = is_restart
    for channel in range(parameters.channel_count):
        is_reset = is_reset or not math.isfinite(predicted[channel])
    for channel in range(parameters.channel_count):
        error = read_channel(context, state, channel) - predicted[channel]
        is_missing, period = not is_reset and math.isnan(error), parameters.period[channel]
        innovation[channel] = 0.0 if is_reset or is_missing else wrap_difference(error, period)
        _update_unmeasured_path(context, channel, is_missing, is_reset)
    for tap in range(parameters.state_count, parameters.variable_count):
        axis = (tap - parameters.state_count) % parameters.command_count
        estimate[tap] = applied[axis] if is_reset else predicted[tap]
    for row in range(
        parameters.channel_count if parameters.uses_servos else parameters.state_count
    ):
        correction = 0.0
        for channel in range(parameters.channel_count):
            correction += parameters.observer_gain[row, channel] * innovation[channel]
        if row < parameters.channel_count:
            center, period = parameters.wrap_center[row], parameters.period[row]
            measured = read_channel(context, state, row)
            measured = predicted[row] if math.isnan(measured) else measured
            measured = wrap_difference(measured - center, period) + center
            offset, max_offset = correction - innovation[row], parameters.max_estimate_offset[row]
        else:
            # A hidden state is a difference of two measurements, so it has twice their error.
            channel = parameters.state_source[row]
            measured = 0.0 if is_reset else predicted[row] + innovation[channel]
            offset = correction - innovation[channel]
            max_offset = 2 * parameters.max_estimate_offset[channel]
        # However wrong the model is, the estimate stays within `max_offset` of the measurement.
        workspace.is_clamped[row] = abs(offset) >= max_offset
        offset = min(max(offset, -max_offset), max_offset)
        estimate[row] = measured if is_reset else measured + offset
    if parameters.uses_servos:
        _estimate_servo_outputs(context, applied, is_reset)
    workspace.samples_since_request += 1
