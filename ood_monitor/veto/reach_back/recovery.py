"""Simulates a command followed by the recovery policy, which stops the robot or takes it home."""

import math

from ood_monitor.model.veto.reach_back_parameters import MEMBER_COUNT
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.jit import jit_kernel
from ood_monitor.veto.reach_back.clearance import update_clearance, update_final_clearance
from ood_monitor.veto.reach_back.context import ReachBackContext
from ood_monitor.veto.reach_back.dynamics import advance_prediction, start_prediction

# A rollout has settled once the clearance that it may still lose is below this tolerance, plus this
# fraction of its clearance above the reserve.
SETTLING_TOLERANCE = 0.005
SETTLING_CLEARANCE_FRACTION = 0.25
# The other ensemble members are skipped only if one passes by more than this clearance.
MIN_DECISIVE_CLEARANCE = 0.1


@jit_kernel(forceinline=True)
def constrain_command(
    context: ReachBackContext, axis: int, target: float, low: float, high: float
) -> float:
    """Return the value from `low` to `high` nearest `target`; on a discrete axis, a listed one."""
    limits = context.command_limits
    nearest, distance = min(max(target, low), high), math.inf
    for index in range(limits.value_count[axis]):
        value = limits.values[axis, index]
        if low <= value <= high and abs(value - target) < distance:
            nearest, distance = value, abs(value - target)
    return nearest


@jit_kernel(forceinline=True)
def _apply_recovery_policy(context: ReachBackContext) -> bool:
    """Write the recovery command to `workspace.predicted`; return whether it was clamped."""
    parameters, limits, workspace = context.parameters, context.command_limits, context.workspace
    predicted, is_saturated = workspace.predicted, False
    for axis in range(parameters.command_count):
        previous = predicted[parameters.state_count + axis]
        target = previous if parameters.holds_position[axis] else parameters.recovery_bias[axis]
        for variable in range(0 if parameters.has_constant_recovery else parameters.variable_count):
            target += parameters.recovery_gain[axis, variable] * predicted[variable]
        max_step = limits.max_step[axis] * workspace.command_hold_samples
        low = max(limits.low[axis], previous - max_step)
        high = min(limits.high[axis], previous + max_step)
        if parameters.holds_position[axis]:
            low = high = previous
        valid_target = previous if math.isnan(target) else target
        command = constrain_command(context, axis, valid_target, low, high)
        predicted[parameters.state_count + axis] = command
        is_saturated = is_saturated or (parameters.is_effective[axis] > 0 and command != target)
    return is_saturated


@jit_kernel()
def compute_recovery_command(context: ReachBackContext, out: FloatArray) -> None:
    """Write to `out` the command that the recovery policy gives at the current estimate."""
    parameters, workspace = context.parameters, context.workspace
    start_prediction(context, workspace.estimate[parameters.state_count :])
    _apply_recovery_policy(context)
    for axis in range(parameters.command_count):
        out[axis] = workspace.predicted[parameters.state_count + axis]


@jit_kernel(forceinline=True)
def _is_recovered(
    context: ReachBackContext, clearance: float, remaining_motion: float, unsaturated_steps: int
) -> bool:
    """Return whether a rollout may end: its `remaining_motion` is small, or it ran long enough.

    `unsaturated_steps` counts the consecutive steps with an unclamped recovery command. The servo
    model needs both a small motion and `settling_steps` of those.
    """
    parameters = context.parameters
    has_settling_time = unsaturated_steps >= parameters.settling_steps
    if parameters.uses_servos:
        return has_settling_time and remaining_motion < SETTLING_TOLERANCE
    surplus = max(clearance - parameters.reserve, 0.0)
    is_settled = remaining_motion < SETTLING_TOLERANCE + SETTLING_CLEARANCE_FRACTION * surplus
    if is_settled and not parameters.only_slows:
        return unsaturated_steps >= 1
    return has_settling_time


@jit_kernel()
def simulate_recovery(
    context: ReachBackContext, command: FloatArray, abort_clearance: float, score_to_beat: float
) -> float:
    """Simulate `command` and then the recovery policy; return the lowest clearance of any member.

    Sets the workspace's `min_clearance`, and `shortfall`, the mean depth inside the reserve. Below
    `abort_clearance` it aborts, and returns a value under that, lower the sooner it happened. It
    also ends once clearance minus shortfall can't exceed `score_to_beat`.
    """
    parameters, workspace = context.parameters, context.workspace
    member_count = 1 if parameters.uses_servos else MEMBER_COUNT
    lowest, workspace.shortfall = math.inf, 0.0
    for limit in range(parameters.bound_count + parameters.zone_count):
        workspace.min_clearance[limit] = workspace.final_clearance[limit] = math.inf
    for member in range(1, member_count + 1):
        start_prediction(context, command)
        is_saturated, unsaturated_steps, first_clearance = True, 0, 0.0
        steps_until_command = workspace.command_hold_samples
        for step in range(parameters.horizon_steps):
            if steps_until_command == 0:
                is_saturated = _apply_recovery_policy(context)
                steps_until_command = workspace.command_hold_samples
            steps_until_command -= 1
            advance_prediction(context, member)
            clearance = update_clearance(context)
            remaining_motion = workspace.remaining_servo_travel
            for index in range(0 if parameters.uses_servos else parameters.variable_count):
                remaining_motion += parameters.coast_gain[index] * abs(workspace.change[index])
            if clearance < abort_clearance or not math.isfinite(remaining_motion):
                workspace.shortfall = parameters.reserve - abort_clearance
                return abort_clearance - 1.0 / (step + 1)
            lowest, first_clearance = min(lowest, clearance), first_clearance if step else clearance
            workspace.search_step_count += 1
            if lowest - workspace.shortfall <= score_to_beat:
                return lowest
            depth = max(parameters.reserve - clearance, 0.0)
            step_shortfall = depth / (parameters.horizon_steps * member_count)
            unsaturated_steps = 0 if is_saturated else unsaturated_steps + 1
            if _is_recovered(context, clearance, remaining_motion, unsaturated_steps):
                workspace.shortfall += step_shortfall * (parameters.horizon_steps - step)
                break
            workspace.shortfall += step_shortfall
        if parameters.only_slows:
            lowest = min(lowest, update_final_clearance(context))
        # The other members can't overturn a pass whose surplus exceeds what this one used up.
        if lowest - parameters.reserve > max(first_clearance - lowest, MIN_DECISIVE_CLEARANCE):
            break
    return lowest
