"""Determines the position and velocity that a new source's motion starts from.

A servo trails its command. While it does so normally, the robot's present motion is continued by
continuing the command: starting from the measurement would pull the joint back. Otherwise the
motion starts from the measurement, if that can be trusted.
"""

import math

from ood_monitor.guard.commands.context import CommandContext
from ood_monitor.guard.commands.joint import (
    MAX_SERVO_LAG_SECONDS,
    VELOCITY_SMOOTHING_SECONDS,
    JointTracker,
)
from ood_monitor.guard.commands.values import BlockedError, MotionState, Values, clamp_between

# A robot may be slower than a constant command by this fraction, through load or a gain error.
MAX_SPEED_DEFICIT = 0.2


def estimate_hand_over_state(
    context: CommandContext, requested: Values, is_stream: bool = True
) -> MotionState:
    """Return the position and velocity from which a new source approaches `requested`.

    Omitted channels of `requested` are NaN. A stream starts ahead of a moving joint by its servo's
    lag, and a trajectory at the joint. Raises BlockedError if a joint has neither a command nor a
    trusted reading.
    """
    previous = context.history.get_motion()
    position, velocity = map(list, previous or (context.rest_command, [0.0] * len(requested)))
    for index, model in enumerate(context.channel_models):
        joint = context.arm.joints.get(index)
        if joint is None:
            if previous is None and model.kind == "position":
                # Nothing measures it, so it starts wherever it is allowed to be sent.
                low, high = context.limits.low[index], context.limits.high[index]
                position[index] = clamp_between(requested[index], low, high)
            elif not context.history.is_streaming:
                speed = get_measured_speed(context, index)
                position[index] = clamp_between(
                    position[index] if speed is None else speed, 0.0, position[index]
                )
        elif previous is None:
            request = None if math.isnan(requested[index]) else requested[index]
            if (measured := joint.get_initial_position(request)) is None:
                raise BlockedError(f"{joint.name} can't be trusted, so where to start is unknown")
            position[index], velocity[index] = _continue_measured(
                context, index, measured, is_stream
            )
        elif (measured := _get_usable_position(context, joint, position[index])) is not None:
            lead = position[index] - measured
            is_confirmed = abs(measured - requested[index]) <= joint.model.tolerance
            if _is_following(joint, lead, velocity[index]):
                velocity[index] = _limit_to_measured(context, index, velocity[index])
            elif is_confirmed or joint.is_trusted(lead):
                position[index], velocity[index] = _continue_measured(
                    context, index, measured, is_stream
                )
    return MotionState(position, velocity)


def estimate_braking_state(
    context: CommandContext, previous: MotionState, is_contact: bool
) -> tuple[MotionState, list[str]]:
    """Return the state from which to stop the motion `previous`, and the unusable readings' names.

    The position is on the commanded path whatever the readings say. After a contact it is the
    point that the arm has reached, at rest.
    """
    position, velocity = map(list, previous)
    unusable = []
    context.arm.follow_command(position)
    for index, joint in context.arm.joints.items():
        commanded = position[index]
        measured = joint.get_position(commanded)
        if measured is None or not joint.is_trusted(commanded - measured):
            unusable.append(joint.name)
        elif is_contact:
            position[index] = joint.reached
        elif _is_following(joint, commanded - measured, velocity[index]):
            velocity[index] = _limit_to_measured(context, index, velocity[index])
        else:
            ahead, speed = _continue_measured(context, index, measured)
            position[index] = clamp_between(ahead, joint.reached, commanded)
            is_on_path = speed * (commanded - position[index]) > 0
            velocity[index] = speed if is_on_path else 0.0
    return MotionState(position, [0.0] * len(position) if is_contact else velocity), unusable


def get_measured_speed(context: CommandContext, index: int) -> float | None:
    """Return the reading that follows velocity command `index`; None if there is no fresh one."""
    readings, model = context.readings, context.channel_models[index]
    state_index = model.feedback_index
    if model.kind != "velocity" or state_index is None:
        return None
    is_fresh = readings.get_age(state_index) <= readings.timeouts[state_index]
    return readings.latest[state_index] if is_fresh else None


def has_lost_speed(context: CommandContext) -> bool:
    """Return whether the robot is much slower than its last command, as after a driver timeout."""
    for index, commanded in enumerate(context.history.get_position() or ()):
        if (speed := get_measured_speed(context, index)) is not None:
            deficit = abs(commanded - clamp_between(speed, 0.0, commanded))
            if deficit > max(
                context.channel_models[index].max_lead, MAX_SPEED_DEFICIT * abs(commanded)
            ):
                return True
    return False


def _get_usable_position(context: CommandContext, joint: JointTracker, near: float) -> float | None:
    """Return the joint's position, from an older reading too if no command has moved it since."""
    has_moved = context.history.change_time > joint.reading_time
    return joint.get_position(near, must_be_recent=has_moved)


def _get_servo_lag(joint: JointTracker) -> float:
    """Return the seconds by which the joint trails a smooth command."""
    return min(joint.lag_seconds, MAX_SERVO_LAG_SECONDS)


def _continue_measured(
    context: CommandContext, index: int, measured: float, is_stream: bool = True
) -> tuple[float, float]:
    """Return the command and the velocity that keep joint `index`, at `measured`, moving as it is.

    Both are within the limits, since a velocity is only a difference of readings.
    """
    joint, limits = context.arm.joints[index], context.limits
    max_speed = context.limiter.blend_speeds[index]
    velocity = clamp_between(joint.velocity, -max_speed, max_speed)
    low, high = min(limits.low[index], measured), max(limits.high[index], measured)
    lead = velocity * _get_servo_lag(joint) if is_stream else 0.0
    return clamp_between(measured + lead, low, high), velocity


def _is_following(joint: JointTracker, lead: float, commanded_velocity: float) -> bool:
    """Return whether servo lag and reading age explain `lead`, the command less the position."""
    approach_speed = abs(joint.velocity) if joint.velocity * lead > 0 else 0.0
    max_lead = joint.model.tolerance + approach_speed * _get_servo_lag(joint)
    return abs(lead) <= max_lead + abs(commanded_velocity) * joint.max_age < math.inf


def _limit_to_measured(context: CommandContext, index: int, commanded_velocity: float) -> float:
    """Return `commanded_velocity`, limited to what joint `index` can have reached by now."""
    joint = context.arm.joints[index]
    seconds = _get_servo_lag(joint) + VELOCITY_SMOOTHING_SECONDS + joint.max_age
    max_speed = abs(joint.velocity) + context.limiter.max_accelerations[index] * seconds
    return clamp_between(commanded_velocity, -max_speed, max_speed)
