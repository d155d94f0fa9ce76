"""Recognizes that something resists an arm's motion."""

from ood_monitor.guard.commands.context import CommandContext
from ood_monitor.guard.commands.joint import JointTracker
from ood_monitor.guard.commands.values import MotionState

# A joint falls behind once it has less than this fraction of its commanded speed, and trails its
# command by this fraction of its position tolerance more than it did in the recordings.
MAX_SPEED_FRACTION, MIN_LAG_FRACTION = 0.5, 0.5
# An effort shows resistance once it is this fraction of its recorded range beyond that range. The
# margin covers a payload or friction that differs a little from the recordings'.
EFFORT_MARGIN_FRACTION = 0.25


def is_motion_resisted(context: CommandContext, commanded: MotionState) -> bool:
    """Return whether an alarm or the readings show a contact against the `commanded` motion."""
    return any(
        velocity
        and (
            _does_alarm_show_resistance(context, joint, velocity)
            or _is_effort_excessive(context, joint, velocity)
            or _is_falling_behind(joint, commanded.position[index], velocity)
        )
        for index, joint in context.arm.joints.items()
        for velocity in [commanded.velocity[index]]
    )


def _does_alarm_show_resistance(
    context: CommandContext, joint: JointTracker, velocity: float
) -> bool:
    """Return whether the alarm has the joint's motor pushing harder, or the joint moving less."""
    readings = context.readings
    resistance_signs = (
        (joint.find_sibling_channel("effort"), 1),
        (joint.find_sibling_channel("velocity"), -1),
        (joint.state_index, -1),
    )
    return any(
        sign * velocity * readings.get_alarm_deviation(index) > 0
        # A faulty position or velocity sensor says nothing about the motion. A contact may show in
        # one effort alone, which an alarm can't tell from a fault of that sensor.
        and (sign > 0 or readings.names[index] not in readings.faulty_sensors)
        for index, sign in resistance_signs
        if index is not None
    )


def _is_effort_excessive(context: CommandContext, joint: JointTracker, velocity: float) -> bool:
    """Return whether the joint's motor pushes along `velocity` clearly harder than was recorded.

    An alarm names the channels that deviate most in proportion, which may be those of other joints.
    """
    index, readings = joint.find_sibling_channel("effort"), context.readings
    if index is None or not readings.is_recent(index):
        return False
    low, high = float(context.envelope.low[index]), float(context.envelope.high[index])
    effort = readings.latest[index]
    excess = effort - high if velocity > 0 else low - effort
    return excess > EFFORT_MARGIN_FRACTION * (high - low)


def _is_falling_behind(joint: JointTracker, commanded: float, velocity: float) -> bool:
    """Return whether the joint is measurably slower than its command, and further behind it."""
    position = joint.get_position(commanded)
    if position is None or joint.may_be_frozen or joint.velocity / velocity > MAX_SPEED_FRACTION:
        return False
    lead, speed = (commanded - position) * (1 if velocity > 0 else -1), abs(velocity)
    max_lead = (
        speed * (joint.lag_seconds + joint.max_age) + MIN_LAG_FRACTION * joint.model.tolerance
    )
    return lead > max_lead and joint.is_trusted(lead)
