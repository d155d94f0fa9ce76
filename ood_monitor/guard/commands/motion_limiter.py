"""The speed and acceleration limits of every command that the gate makes or changes."""

import math
from collections.abc import Sequence

from ood_monitor.guard.commands.channel_models import find_joint_indices
from ood_monitor.guard.commands.values import MotionState, Values, clamp_between
from ood_monitor.model.envelope import CommandChannelModel
from ood_monitor.profile import Profile

# Bounds the time to stop under a default acceleration limit, however gentle the recordings were.
MAX_BRAKING_SECONDS = 0.5
# The fraction of the acceleration limit that an approach plans to brake with. The rest is reserved
# for a target that brakes at the same time.
APPROACH_BRAKING_FRACTION = 0.5
# Stands in for an unknown acceleration limit, since the formulas are undefined at infinity.
UNLIMITED_ACCELERATION = 1e15
# Positions that differ by less than this are equal but for rounding.
POSITION_EPSILON = 1e-9


class MotionLimiter:
    """Computes single steps that keep to the limits. It has no state.

    The channels in `joint_indices` are position commands, limited in speed and acceleration.
    `max_speeds` apply to a changed command, and `blend_speeds` to one that approaches a distant
    request after a hand-over. Speeds are per second, and accelerations per second squared.
    """

    def __init__(self, profile: Profile, channel_models: Sequence[CommandChannelModel]) -> None:
        self.joint_indices = find_joint_indices(profile, channel_models)
        channels = list(zip(profile.command.values(), channel_models, strict=True))
        self.max_speeds = [channel.max_rate or model.max_rate for channel, model in channels]
        self.blend_speeds = [
            min(speed, model.max_rate)
            for speed, model in zip(self.max_speeds, channel_models, strict=True)
        ]
        self.max_accelerations = [
            channel.max_acceleration or _get_default_acceleration(model)
            for channel, model in channels
        ]
        self.declared_indices = [
            index for index in self.joint_indices if channels[index][0].max_acceleration
        ]
        self._channel_models = channel_models
        self._ramped_indices = [
            index
            for index, model in enumerate(channel_models)
            if model.kind != "other" and index not in self.joint_indices
        ]

    def is_continuous(
        self, start: MotionState, target: MotionState, seconds: float, margins: Values
    ) -> bool:
        """Return whether `target`, `seconds` after `start`, keeps the acceleration limits.

        Without a declared limit, the largest recorded change of step is allowed too. `margins`
        holds each channel's uncertainty in the start position.
        """
        for index in self.joint_indices:
            tolerance = self.max_accelerations[index] * seconds * seconds
            if index not in self.declared_indices:
                tolerance = max(tolerance, self._channel_models[index].max_step_change)
            tolerance += margins[index]
            expected_step = start.velocity[index] * seconds
            step = target.position[index] - start.position[index]
            next_step = target.velocity[index] * seconds
            if max(abs(step - expected_step), abs(next_step - step)) > tolerance:
                return False
        return True

    def step_toward(
        self, start: MotionState, target: MotionState, seconds: float, max_speeds: Values
    ) -> MotionState:
        """Return the state after `seconds` on the way from `start` to a moving `target`.

        From rest, the joints move in a straight line. Other channels take the target's values.
        """
        return self._step_joints(
            start, target, seconds, max_speeds, self.joint_indices, APPROACH_BRAKING_FRACTION
        )

    def brake_before(
        self, start: MotionState, planned: MotionState, allowed: Values, seconds: float
    ) -> MotionState:
        """Return the step to `planned`, changed so that it can end in a stop at `allowed`.

        A joint whose stop position is already the allowed one keeps its planned step. Other
        channels take their allowed values.
        """
        stop = self.compute_stop_position(planned)
        position, velocity = allowed[:], [0.0] * len(allowed)
        indices = [index for index in self.joint_indices if allowed[index] != stop[index]]
        target = MotionState(allowed, velocity)
        braked = self._step_joints(start, target, seconds, self.max_speeds, indices, 1.0)
        for index in self.joint_indices:
            # Braking never takes a joint further than the planned step.
            excess = (braked.position[index] - planned.position[index]) * planned.velocity[index]
            state = braked if index in indices and excess <= 0 else planned
            position[index], velocity[index] = state.position[index], state.velocity[index]
        return MotionState(position, velocity)

    def compute_stop_position(self, state: MotionState) -> Values:
        """Return the command at which each joint comes to rest, if it brakes from `state`."""
        position = state.position[:]
        for index in self.joint_indices:
            velocity = state.velocity[index]
            position[index] += velocity * abs(velocity) / (2 * self.max_accelerations[index])
        return position

    def get_deceleration(self, index: int, velocity: float) -> float:
        """Return the deceleration limit of joint `index` at `velocity`.

        An undeclared limit is increased as needed to stop within MAX_BRAKING_SECONDS.
        """
        if index in self.declared_indices:
            return self.max_accelerations[index]
        return max(self.max_accelerations[index], abs(velocity) / MAX_BRAKING_SECONDS)

    def is_within_recorded_step(self, start: Values, target: Values) -> bool:
        """Return whether each velocity or steering command changes by at most its `max_lead`."""
        return all(
            abs(target[index] - start[index]) <= self._channel_models[index].max_lead
            for index in self._ramped_indices
        )

    def ramp_toward(self, start: Values, target: Values, seconds: float) -> Values:
        """Return `target` with its velocities and steering angles changed at the recorded rates.

        They keep their proportions, and a velocity slows down at once. Returns `target` itself if
        it is within reach.
        """
        fraction, origins = 1.0, {}
        for index in self._ramped_indices:
            model, origin = self._channel_models[index], start[index]
            if model.kind == "velocity":
                origin = clamp_between(origin, 0.0, target[index])
            origins[index] = origin
            if (distance := abs(target[index] - origin)) > model.max_rate * seconds:
                fraction = min(fraction, model.max_rate * seconds / distance)
        if fraction == 1:
            return target
        return [
            origins[index] + fraction * (value - origins[index]) if index in origins else value
            for index, value in enumerate(target)
        ]

    def _step_joints(
        self,
        start: MotionState,
        target: MotionState,
        seconds: float,
        max_speeds: Values,
        indices: Sequence[int],
        braking_fraction: float,
    ) -> MotionState:
        """Return `target`, with the joints in `indices` one step of `seconds` from `start` instead.

        The step keeps to `max_speeds` and the acceleration limits, and plans to brake with
        `braking_fraction` of the latter.
        """
        position, velocity = target.position[:], target.velocity[:]
        if seconds <= 0:
            for index in indices:
                position[index], velocity[index] = start.position[index], start.velocity[index]
            return MotionState(position, velocity)
        desired = self._compute_desired_velocities(
            start, target, seconds, indices, braking_fraction
        )
        scale = min([1.0, *(max_speeds[i] / abs(value) for i, value in desired.items() if value)])
        desired = {index: value * scale for index, value in desired.items()}
        for index, value in self._limit_acceleration(start.velocity, desired, seconds).items():
            step, distance = value * seconds, target.position[index] - start.position[index]
            # A request to slow down is never delayed, so a step doesn't overtake its target.
            is_target_slower = 0 <= target.velocity[index] * value <= value * value
            overtakes = is_target_slower and 0 <= distance * step <= step * step
            if (step and overtakes) or abs(distance - step) < POSITION_EPSILON:
                velocity[index] = distance / seconds
            else:
                position[index], velocity[index] = start.position[index] + step, value
        return MotionState(position, velocity)

    def _compute_desired_velocities(
        self,
        start: MotionState,
        target: MotionState,
        seconds: float,
        indices: Sequence[int],
        braking_fraction: float,
    ) -> dict[int, float]:
        """Return the velocities that close all gaps to `target` together, without overshoot."""
        gaps, closing_rate = {}, 1 / seconds
        for index in indices:
            target_velocity, acceleration = target.velocity[index], self.max_accelerations[index]
            gap = target.position[index] - target_velocity * seconds - start.position[index]
            gaps[index] = gap
            # The fastest approach at which this step and a stop after it fit into the gap.
            braking = braking_fraction * acceleration
            root = math.sqrt((braking * seconds) ** 2 + 2 * braking * abs(gap))
            closing_rate = min(closing_rate, 2 * braking / (braking * seconds + root))
            if gap * target_velocity > 0:
                # Behind a moving target, keep the distance needed if that brakes at the limit.
                root = math.sqrt(target_velocity**2 + 2 * acceleration * abs(gap))
                closing_rate = min(closing_rate, 2 * acceleration / (abs(target_velocity) + root))
        return {index: target.velocity[index] + closing_rate * gap for index, gap in gaps.items()}

    def _limit_acceleration(
        self, velocity: Values, desired: dict[int, float], seconds: float
    ) -> dict[int, float]:
        """Return the velocities nearest to `desired` that are reachable in `seconds`.

        Joints that speed up keep their proportions. One that slows down doesn't wait for them.
        """
        limited, fraction, speeding_up = {}, 1.0, []
        for index, value in desired.items():
            change = value - velocity[index]
            if change * velocity[index] < 0:
                max_change = self.get_deceleration(index, velocity[index]) * seconds
                limited[index] = velocity[index] + clamp_between(change, -max_change, max_change)
            else:
                speeding_up.append(index)
                if abs(change) > (max_change := self.max_accelerations[index] * seconds):
                    fraction = min(fraction, max_change / abs(change))
        for index in speeding_up:
            limited[index] = velocity[index] + fraction * (desired[index] - velocity[index])
        return limited


def _get_default_acceleration(model: CommandChannelModel) -> float:
    """Return the recorded peak acceleration, or more if needed to stop in MAX_BRAKING_SECONDS."""
    acceleration = max(model.max_acceleration, model.max_rate / MAX_BRAKING_SECONDS)
    return min(acceleration, UNLIMITED_ACCELERATION)
