"""The interface and the timing that all contingencies share."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from ood_monitor.guard.commands.context import CommandContext
from ood_monitor.guard.commands.selection import Source
from ood_monitor.guard.commands.trajectory import Trajectory
from ood_monitor.guard.commands.values import MotionState, Values, clamp_values
from ood_monitor.profile.guard import ContingencySettings

# Drivers time out after about 0.5 s, so even a slow robot's contingency streams at 20 Hz.
MAX_STREAM_PERIOD_SECONDS = 0.05
# A command is due after this fraction of a period, so that an early tick doesn't skip a period.
DUE_PERIOD_FRACTION = 0.9
# How long a contingency that needs no stream repeats its command, in case messages are lost.
BURST_SECONDS = 0.5


class ContingencyCommand(NamedTuple):
    """One command of a contingency."""

    values: Values
    # The rate of change of `values`, per second; None for a command at rest.
    velocity: Values | None = None
    # The position that a new motion starts from.
    start: Values | None = None
    # The whole motion from now on, for a robot whose controller takes trajectories.
    trajectory: Trajectory | None = None


class Contingency(ABC):
    """Streams commands from `engage` on.

    `is_settled` is whether the robot has a command that it may keep. `is_moving` is whether the
    contingency is still braking an arm. `degradation` says what it has to do without, if anything.
    """

    def __init__(self, settings: ContingencySettings, context: CommandContext) -> None:
        self.settings, self.context = settings, context
        self.is_settled, self.is_moving, self.degradation = True, False, ""
        self._is_final = False
        self._period = min(1 / context.profile.rate, MAX_STREAM_PERIOD_SECONDS)
        self._due_time = -math.inf

    def engage(self, is_final: bool) -> None:
        """Restart the contingency, with a command due at once. `is_final` marks a shutdown."""
        self._is_final, self._due_time = is_final, -math.inf

    def disengage(self) -> None:
        """Clear `is_moving`, since another source now commands the robot."""
        self.is_moving = False

    def handle_limit_violation(self) -> None:  # noqa: B027
        """React to a state limit that is crossed, or about to be. Most contingencies need not."""

    def handle_sample(self) -> None:
        """Make a command due at each new sample while the arm moves, in step with its driver."""
        if self.is_moving:
            self._due_time = -math.inf

    def poll_command(self) -> ContingencyCommand | None:
        """Return the command to send now; None if none is due, or the contingency is silent.

        When one is due, updates `is_settled` and `degradation`, and schedules the next.
        """
        time = self.context.clock.time
        if time < self._due_time:
            return None
        self.is_settled, self.degradation = True, ""
        command = self._compute_command()
        period = min(self._period, self.context.limits.period) if self.is_moving else self._period
        self._due_time = time + DUE_PERIOD_FRACTION * period
        return command

    @abstractmethod
    def _compute_command(self) -> ContingencyCommand | None:
        """Return the next command, or None to stay silent."""

    def _step_toward(self, start: MotionState, values: Values) -> MotionState:
        """Return the next step from `start` toward declared `values`, within all limits."""
        context, history, limiter = self.context, self.context.history, self.context.limiter
        seconds = history.get_step_seconds(Source.CONTINGENCY)
        # A declared value need not be among a discrete channel's values.
        target = clamp_values(values, *context.limits.get_reachable_range(start.position, seconds))
        joints = limiter.joint_indices
        target = [values[index] if index in joints else value for index, value in enumerate(target)]
        if history.is_streaming:
            seconds = history.cycle_time - history.motion_time
        goal = MotionState(target, [0.0] * len(target))
        return limiter.step_toward(start, goal, seconds, limiter.blend_speeds)

    def _check_displaced(self) -> bool:
        """Return whether the arm was moved off its command externally; if so, set `degradation`."""
        is_displaced = self.context.history.is_adopted or self.context.arm.is_displaced()
        if is_displaced:
            kind = self.settings.kind
            self.degradation = f"the arm is not where it was sent, so `{kind}` sends nothing"
        return is_displaced

    def _describe_unusable(self, channel_name: str) -> str:
        """Return the `degradation` message for the untrusted state channel `channel_name`."""
        return f"`{self.settings.kind}` does without {channel_name}, which can't be trusted"
