"""The servo model of the common robots: a servo for each command axis, and kinematics on top."""

import math

from ood_monitor.model.veto.reach_back_parameters import (
    DELAY,
    HEADING,
    MAX_FALL,
    MAX_RISE,
    SMOOTHING_GAIN,
    TRACKING_GAIN,
    X,
    Y,
)
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel
from ood_monitor.veto.reach_back.chain import compute_tip
from ood_monitor.veto.reach_back.clearance import PATH_ERROR_FRACTION
from ood_monitor.veto.reach_back.context import ReachBackContext


@jit_kernel(forceinline=True)
def compute_servo_change(
    servo: FloatArray, setpoint: float, output: float, previous_change: float
) -> float:
    """Return the change of a servo's `output` in one sample, given its settings `servo`, (5,).

    The change is proportional to the error from `setpoint`, then limited, then smoothed.
    """
    demand = servo[TRACKING_GAIN] * (setpoint - output)
    max_change = servo[MAX_FALL] if demand * output < 0 else servo[MAX_RISE]
    demand = min(max(demand, -max_change), max_change)
    return float(previous_change + servo[SMOOTHING_GAIN] * (demand - previous_change))


@jit_kernel(forceinline=True)
def _step_servo_outputs(context: ReachBackContext, member: int) -> None:
    """Advance each servo's predicted output, and set `workspace.remaining_servo_travel`."""
    parameters, workspace = context.parameters, context.workspace
    predicted, axis_count = workspace.predicted, parameters.command_count
    max_remaining = 0.0
    for axis in range(axis_count):
        servo, row = parameters.servo_settings[member, axis], parameters.channel_count + axis
        whole_delay = int(servo[DELAY])
        tap = parameters.state_count + whole_delay * axis_count + axis
        newer, older = predicted[tap], predicted[tap + axis_count]
        setpoint = newer + (servo[DELAY] - whole_delay) * (older - newer)
        step = compute_servo_change(servo, setpoint, predicted[row], predicted[row + axis_count])
        workspace.change[row] = predicted[row + axis_count] = step
        predicted[row] += step
        remaining = abs(setpoint - predicted[row]) + abs(step) / servo[SMOOTHING_GAIN]
        max_remaining = max(max_remaining, remaining / parameters.command_span[axis])
    workspace.remaining_servo_travel = max_remaining


@jit_kernel(forceinline=True)
def _apply_planar_kinematics(context: ReachBackContext) -> None:
    """Add a car's steering to `workspace.change`, and rotate it from base frame to world frame.

    Also sets the workspace's `step_slip` and `planar_step_length`.
    """
    parameters, workspace = context.parameters, context.workspace
    predicted, change = workspace.predicted, workspace.change
    if parameters.steering_gain:
        speed = predicted[parameters.channel_count + parameters.steering_axes[0]]
        steering = predicted[parameters.channel_count + parameters.steering_axes[1]]
        tangent = math.tan(parameters.steering_radians_per_unit * steering)
        change[HEADING] += parameters.steering_gain * speed * tangent
    heading = (predicted[HEADING] + change[HEADING] / 2) * math.tau / parameters.period[HEADING]
    cosine, sine, forward, lateral = math.cos(heading), math.sin(heading), change[X], change[Y]
    change[X], change[Y] = cosine * forward - sine * lateral, sine * forward + cosine * lateral
    distance = math.sqrt(forward * forward + lateral * lateral)
    slip_per_turn = parameters.slip_gain * distance + parameters.pivot_slip
    workspace.step_slip = slip_per_turn * abs(change[HEADING])
    workspace.planar_step_length = distance + workspace.step_slip / PATH_ERROR_FRACTION


@jit_kernel(forceinline=True)
def _step_tip(context: ReachBackContext, first_channel: int) -> None:
    """Set the predicted tip channels, from `first_channel` on, by forward kinematics.

    Also updates their `change` and `path_length`.
    """
    workspace, channel_count = context.workspace, context.parameters.tip_channel_count
    predicted, change = workspace.predicted, workspace.change
    tip, squared_step = compute_tip(context, predicted), 0.0
    for index in range(channel_count):
        channel = first_channel + index
        change[channel] = tip[index] + workspace.tip_offset[index] - predicted[channel]
        predicted[channel] += change[channel]
        squared_step += change[channel] ** 2
    for index in range(channel_count):
        workspace.path_length[first_channel + index] += math.sqrt(squared_step)


@jit_kernel()
def step_servo_model(context: ReachBackContext, member: int) -> None:
    """Advance the predicted servo outputs and channels by one sample, with `member`'s servos.

    Also updates the workspace's `change`, `path_length` and `remaining_servo_travel`.
    """
    parameters, workspace = context.parameters, context.workspace
    predicted, change = workspace.predicted, workspace.change
    _step_servo_outputs(context, member)
    driven_count = parameters.channel_count - parameters.tip_channel_count
    for channel in range(driven_count):
        total = 0.0
        for term in range(parameters.first_term[channel], parameters.first_term[channel + 1]):
            row = parameters.term_node[term]
            value = change[row] if parameters.follows_output[channel] else predicted[row]
            total += parameters.term_weights[0, term] * value
        change[channel] = total
    if parameters.is_planar:
        _apply_planar_kinematics(context)
    for channel in range(driven_count):
        predicted[channel] += change[channel]
        if not parameters.follows_output[channel]:
            is_base_position = parameters.is_planar and channel < HEADING
            step_length = workspace.planar_step_length if is_base_position else abs(change[channel])
            workspace.path_length[channel] += step_length
    if parameters.tip_channel_count:
        _step_tip(context, driven_count)
