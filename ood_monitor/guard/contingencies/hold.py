"""The `hold` contingency: stops an arm under position commands, and keeps it there."""

import math
from collections import deque

from ood_monitor.guard.commands.context import CommandContext
from ood_monitor.guard.commands.start_state import estimate_braking_state
from ood_monitor.guard.commands.trajectory import Trajectory
from ood_monitor.guard.commands.values import MotionState, Values
from ood_monitor.guard.contingencies.base import BURST_SECONDS, Contingency, ContingencyCommand
from ood_monitor.guard.contingencies.contact import is_motion_resisted
from ood_monitor.guard.contingencies.stop_plans import plan_braking, plan_retraction
from ood_monitor.profile.guard import ContingencySettings

# A displaced arm must be at rest for this many seconds before its pose becomes the target.
REST_SECONDS = 0.5


class HoldContingency(Contingency):
    """Brakes along the path or, at a contact, stops at once and optionally retracts.

    The target doesn't follow the measurement, which would let a compliant arm sag without end. If
    the arm is moved elsewhere, nothing is sent: the old pose would pull it back, and a faulty
    reading would move it. Only a pose that its velocity channels confirm becomes the target.
    """

    def __init__(self, settings: ContingencySettings, context: CommandContext) -> None:
        super().__init__(settings, context)
        sample_count = math.ceil(settings.retract_seconds * context.profile.rate)
        # The positions reached at the latest samples, oldest first.
        self._path: deque[Values] = deque(maxlen=sample_count)
        self._has_contact = False
        names = context.limits.names
        self._declared_indices = [i for i, name in enumerate(names) if name in settings.values]

    def engage(self, is_final: bool) -> None:
        """Plan a new stop at the next command, unless a retraction is under way."""
        super().engage(is_final)
        if self._has_contact and self.is_moving and not is_final:
            return
        self._plan: Trajectory | None = None
        self._plan_time = self._retarget_time = -math.inf
        self._can_retarget, self._plan_degradation = True, ""

    def handle_sample(self) -> None:
        """Add the reached positions to the retraction path; make a command due if moving."""
        super().handle_sample()
        if self._path.maxlen and (commanded := self.context.history.get_position()):
            position = commanded[:]
            for index, joint in self.context.arm.joints.items():
                position[index] = joint.reached
            self._path.append(position)

    def _compute_command(self) -> ContingencyCommand | None:
        """Return the next command that stops or holds the joints, or None to send nothing.

        Channels with a declared value step toward it.
        """
        command = self._compute_joint_command()
        previous = self.context.history.get_motion()
        if command is None or previous is None or command.trajectory or not self.settings.values:
            return command
        return self._approach_declared_values(command, previous)

    def _approach_declared_values(
        self, command: ContingencyCommand, previous: MotionState
    ) -> ContingencyCommand:
        """Return `command` with each channel that has a declared value one step nearer to it.

        The step starts from `previous`. Clears `is_settled` until all have arrived.
        """
        declared, rest_command = self._declared_indices, self.context.rest_command
        values = [
            rest_command[i] if i in declared else value for i, value in enumerate(command.values)
        ]
        start = MotionState(values[:], [0.0] * len(values))
        for index in declared:
            start.position[index] = previous.position[index]
            start.velocity[index] = previous.velocity[index]
        step = self._step_toward(start, values)
        position, velocity = values[:], list(command.velocity or [0.0] * len(values))
        for index in declared:
            position[index], velocity[index] = step.position[index], step.velocity[index]
        self.is_settled &= position == values
        return command._replace(values=position, velocity=velocity)

    def _compute_joint_command(self) -> ContingencyCommand | None:
        """Return the next command of the stop plan or the held pose, or None to send nothing.

        Plans the stop at first, and again at a contact or when a displaced arm has come to rest.
        Updates `is_moving`, `is_settled` and `degradation`.
        """
        history = self.context.history
        if self._plan is None:
            return self._start_stop()
        self.degradation = self._plan_degradation
        elapsed = history.cycle_time - self._plan_time
        if self.is_moving:
            if not self._has_contact and self._detect_contact():
                return self._start_stop()
            self.is_moving = elapsed < self._plan.duration
            self.is_settled = not self.is_moving
            if self.is_moving and history.trajectory:
                return None  # the robot's controller follows the plan by itself
            return ContingencyCommand(*self._plan.get_state(elapsed))
        if history.reference and elapsed > self._plan.duration + BURST_SECONDS:
            return None  # the controller keeps the pose, and may be restarted at another
        target = self._plan.get_state(math.inf).position
        if pose := self._find_confirmed_pose(target):
            self._retarget_time = self.context.clock.time
            self._plan = plan_braking(self.context, MotionState(pose, [0.0] * len(pose)))
            return ContingencyCommand(pose, start=pose)
        return None if self._check_displaced() else ContingencyCommand(target)

    def _start_stop(self) -> ContingencyCommand | None:
        """Plan the braking or, at a contact, the retraction, and return its first command.

        Updates `is_moving`, `is_settled` and `degradation`. Returns None if the arm's pose is
        unknown, or it is displaced and has no motion to end.
        """
        context, history = self.context, self.context.history
        # A trajectory or a velocity must be ended, wherever the arm is.
        must_send = history.is_trajectory_running or history.reference or self.settings.values
        self._has_contact = self._detect_contact()
        if (start := self._get_start_state()) is None:
            self.degradation = self._plan_degradation
            return None
        self.degradation = self._plan_degradation
        if self._has_contact and self._path and not self._is_final:
            self._plan = self._plan_retraction(start.position)
        else:
            self._plan = plan_braking(context, start)
        self._plan_time = history.cycle_time if self._has_contact else history.motion_time
        self.is_moving = self._plan.duration > 0
        self.is_settled = not self.is_moving
        if not (must_send or self.is_moving or self._has_contact) and self._check_displaced():
            return None
        position, velocity = self._plan.get_state(history.cycle_time - self._plan_time)
        return ContingencyCommand(position, velocity, None, self._plan if self.is_moving else None)

    def _detect_contact(self) -> bool:
        """Return whether the motion in force is being resisted."""
        commanded = self.context.history.get_motion()
        return commanded is not None and is_motion_resisted(self.context, commanded)

    def _plan_retraction(self, position: Values) -> Trajectory:
        """Return the motion from `position` back along the recorded path, and empty that path."""
        waypoints = [position]
        while self._path:
            earlier, waypoint = self._path.pop(), position[:]
            for index in self.context.limiter.joint_indices:
                joint, change = self.context.arm.joints.get(index), earlier[index] - position[index]
                waypoint[index] += joint.unwrap_command_change(change) if joint else change
            waypoints.append(waypoint)
        return plan_retraction(self.context, waypoints)

    def _get_start_state(self) -> MotionState | None:
        """Return the position and velocity to brake from, or None if a position is unknown.

        Stores an untrusted reading's description as the plan's degradation.
        """
        context, history = self.context, self.context.history
        previous = history.get_motion()
        # While the gate hung, the monitor may have ended a trajectory anywhere.
        if self.settings.measured and history.trajectory and history.has_stalled_since_command:
            previous = None
        if previous is None:
            state, unusable = self._measure_state()
        else:
            state, unusable = estimate_braking_state(context, previous, self._has_contact)
        self._plan_degradation = self._describe_unusable(unusable[-1]) if unusable else ""
        for index in self._declared_indices:
            # A joint stays where it was sent until `_approach_declared_values` moves it.
            is_joint = previous and index in context.limiter.joint_indices
            values = previous.position if previous and is_joint else context.rest_command
            state.position[index], state.velocity[index] = values[index], 0.0
        return None if any(map(math.isnan, state.position)) else state

    def _measure_state(self) -> tuple[MotionState, list[str]]:
        """Return the measured pose at rest, NaN where unknown, and the untrusted channels."""
        names, unusable = self.context.limits.names, []
        state = MotionState([math.nan] * len(names), [0.0] * len(names))
        for index, joint in self.context.arm.joints.items():
            if names[index] in self.settings.measured:
                position = joint.get_initial_position()
                if position is None or joint.name in self.context.readings.faulty_channels:
                    unusable.append(joint.name)
                else:
                    state.position[index] = position
        return state, unusable

    def _find_confirmed_pose(self, target: Values) -> Values | None:
        """Return the pose of an arm at rest off `target`, if its velocity channels confirm it.

        Returns None otherwise. If the arm moved just after the last change of target, disables
        further changes until the next `engage`.
        """
        time, pose = self.context.clock.time, target[:]
        for index, joint in self.context.arm.joints.items():
            if index in self._declared_indices:
                continue
            # An arm that moves on after a new target is not resting on a brake: it is compliant.
            if 0 < joint.motion_time - self._retarget_time < REST_SECONDS:
                self._can_retarget = False
            position = joint.get_position(target[index])
            if position is None or time - joint.motion_time < REST_SECONDS:
                return None
            if abs(displacement := position - target[index]) > joint.model.tolerance:
                if not joint.is_confirmed_by_velocity(displacement):
                    return None
                pose[index] = position
        return pose if self._can_retarget and pose != target else None
