"""Keeps a continuous joint from turning the long way round when its command wraps."""

import math

from ood_monitor.guard.commands.arm import ArmTracker
from ood_monitor.guard.commands.joint import JointTracker
from ood_monitor.guard.commands.limits import HardLimits
from ood_monitor.guard.commands.values import Values, replace_value


def unwrap_angles(
    arm: ArmTracker, limits: HardLimits, start: Values, target: Values
) -> tuple[Values, Values]:
    """Return `start` and `target`, one shifted by whole turns where a joint's command wrapped."""
    for index in arm.angle_periods:
        joint, change = arm.joints[index], target[index] - start[index]
        if turns := change - joint.unwrap_command_change(change):
            model = joint.model
            if _can_cross_wrap(joint, limits, index):
                start = replace_value(start, index, start[index] + turns)
            # Well past a limit there is only the long way round, unless the driver never takes it.
            elif (
                model.wraps_around
                or abs(_get_excess(limits, index, target[index] - turns)) <= model.tolerance
            ):
                target = replace_value(target, index, target[index] - turns)
    return start, target


def wrap_into_range(arm: ArmTracker, limits: HardLimits, command: Values) -> Values:
    """Return `command` with each out-of-range angle shifted by a turn, if its driver wraps."""
    for index, angle_period in arm.angle_periods.items():
        excess = _get_excess(limits, index, command[index])
        if excess and _can_cross_wrap(arm.joints[index], limits, index):
            wrapped = command[index] - math.copysign(angle_period, excess)
            # In the gap between the limits at the wrap, it skips ahead to the far one.
            is_in_gap = _get_excess(limits, index, wrapped)
            command = replace_value(
                command, index, command[index] - excess if is_in_gap else wrapped
            )
    return command


def _can_cross_wrap(joint: JointTracker, limits: HardLimits, index: int) -> bool:
    """Return whether the joint's driver wraps, and the range of channel `index` is a whole turn."""
    span = limits.high[index] - limits.low[index]
    return joint.model.wraps_around and span >= joint.angle_period - joint.model.tolerance


def _get_excess(limits: HardLimits, index: int, value: float) -> float:
    """Return the signed distance by which `value` is outside the range of channel `index`."""
    return value - min(max(value, limits.low[index]), limits.high[index])
