"""The steps between a selected request and the message that the robot gets.

A request has been decoded and validated, and the arbiter has selected its source. It then goes
through: start state -> cautious scale -> hard limits -> motion limits -> veto -> encoding. The veto
follows the motion limits so that the command it checks is the command that is sent.
"""

import math
from typing import Any

from ood_monitor.guard.checks.state_validator import StateValidator
from ood_monitor.guard.codecs.base import Codec, Request
from ood_monitor.guard.commands.angles import unwrap_angles, wrap_into_range
from ood_monitor.guard.commands.command_input import CommandInput
from ood_monitor.guard.commands.context import CommandContext
from ood_monitor.guard.commands.selection import Decision, SelectedCommand, Shaping, Source
from ood_monitor.guard.commands.shaping import MotionShaper
from ood_monitor.guard.commands.start_state import estimate_hand_over_state
from ood_monitor.guard.commands.trajectory import Trajectory
from ood_monitor.guard.commands.trajectory_check import TrajectoryCheck
from ood_monitor.guard.commands.values import BlockedError, MotionState, Values
from ood_monitor.guard.events import Event, Mode
from ood_monitor.guard.state_machine import ModeStateMachine
from ood_monitor.profile import Profile
from ood_monitor.signals.sources import is_stopped_by_silence

# The default of `cautious.scale` for a twist. For other commands, scaling may not mean slowing.
DEFAULT_TWIST_SCALE = 0.5


class VetoedError(BlockedError):
    """The veto rejected `request`, and the substitute in `decision` can't be used."""

    def __init__(self, request: Request, decision: Decision) -> None:
        super().__init__(f"the veto's margin is {decision.margin:.2f}")
        self.request, self.decision = request, decision


class CommandPipeline:
    """Turns a valid request into the command to send."""

    def __init__(
        self,
        context: CommandContext,
        codec: Codec,
        validator: StateValidator,
        state_machine: ModeStateMachine,
    ) -> None:
        self._context, self._codec = context, codec
        self._validator, self._state_machine = validator, state_machine
        self._shaper, self._trajectory_check = MotionShaper(context), TrajectoryCheck(context)
        self._cautious_scales = _get_cautious_scales(context.profile)

    def process_request(self, command_input: CommandInput, request: Request) -> SelectedCommand:
        """Return `request` after the cautious scale, the limits and the veto, encoded for sending.

        Fills its omitted channels in place, and adds a fresh request to the input's velocity
        estimator. The message is None if a recheck changed nothing. Raises BlockedError if it can't
        be sent.
        """
        context, source = self._context, command_input.source
        is_hand_over = source is not context.history.source
        start = None if is_hand_over else context.history.get_motion()
        start = start or estimate_hand_over_state(context, request.values, not request.trajectory)
        previous = context.history.applied or start.position
        if request.absent:
            start = self._fill_absent_channels(command_input, request, start)
        if request.trajectory:
            return self._process_trajectory(command_input, request, request.trajectory, start)
        if command_input.is_fresh:
            command_input.velocity_estimator.add_command(request.values, context.clock.time)

        target = self._scale_if_cautious(source, request.values)
        if context.arm.angle_periods:
            position, target = unwrap_angles(context.arm, context.limits, start.position, target)
            start = MotionState(position, start.velocity)
        allowed = self._block_outward_motion(source, start, target)
        decision, velocity, shaping = self._shaper.shape_command(
            command_input, start, target, allowed
        )
        # While an alarm is active, the veto's model is out of distribution too.
        if decision.vetoed and Event.NOVELTY in self._state_machine.events.records:
            raise VetoedError(request, decision)
        if shaping is not Shaping.NONE:
            command = wrap_into_range(context.arm, context.limits, decision.command)
            decision = decision._replace(command=command)
        if target is not request.values:
            decision = decision._replace(limited=True)

        message = None
        is_moving = shaping is not Shaping.NONE and any(velocity)
        if command_input.is_fresh or is_hand_over or is_moving or decision.command != previous:
            message = self._encode_command(request, decision.command, previous)
        hand_over_start = start.position if is_hand_over else None
        return SelectedCommand(
            source,
            message,
            decision.command,
            velocity,
            hand_over_start,
            request,
            decision,
            shaping=shaping,
        )

    def _fill_absent_channels(
        self, command_input: CommandInput, request: Request, start: MotionState
    ) -> MotionState:
        """Complete a partial `request` in place; return `start` with NaNs filled from it."""
        command_input.fill_absent_channels(request, start.position, self._context.clock.time)
        pairs = zip(start.position, request.values, strict=True)
        position = [requested if math.isnan(known) else known for known, requested in pairs]
        return MotionState(position, start.velocity)

    def _scale_if_cautious(self, source: Source, values: Values) -> Values:
        """Return the controller's `values` scaled down in cautious mode, and else `values`."""
        is_cautious = self._cautious_scales and self._state_machine.mode is Mode.CAUTIOUS
        if is_cautious and source is Source.CONTROLLER:
            return [
                value * scale for value, scale in zip(values, self._cautious_scales, strict=True)
            ]
        return values

    def _block_outward_motion(self, source: Source, start: MotionState, target: Values) -> Values:
        """Return `target`, with a stop for each command that leads further past a state limit.

        Applies only to `Source.CONTROLLER`; any other source's `target` is returned unchanged.
        """
        outward_signs = self._validator.limits.outward_signs
        if not outward_signs or source is not Source.CONTROLLER:
            return target
        allowed, stop = target[:], self._context.limiter.compute_stop_position(start)
        for index, model in enumerate(self._context.channel_models):
            if model.position_index in outward_signs:
                at_rest = stop[index] if model.kind == "position" else 0.0
                outward = model.direction * outward_signs[model.position_index]
                if (target[index] - at_rest) * outward > 0:
                    allowed[index] = at_rest
        return target if allowed == target else allowed

    def _encode_command(self, request: Request, values: Values, previous: Values) -> Any:
        """Return the request's own message if it carries `values`, and else a rewritten copy."""
        is_unchanged = values is request.values and not request.rewrite_reason
        if is_unchanged and all(values[index] == previous[index] for index in request.absent):
            return request.message
        return self._codec.rewrite_message(request, values)

    def _process_trajectory(
        self,
        command_input: CommandInput,
        request: Request,
        trajectory: Trajectory,
        start: MotionState,
    ) -> SelectedCommand:
        """Return the unchanged trajectory as the command to send.

        Raises BlockedError if its path breaks a limit, and VetoedError if its last point is vetoed.
        """
        source, age = command_input.source, self._get_trajectory_age(command_input, request)
        path = self._trajectory_check.predict_path(source, start.position, trajectory, age)
        decision = Decision(request.values, limited=False)
        if source is Source.CONTROLLER:
            if self._validator.limits.outward_signs and any(
                self._block_outward_motion(source, start, point) is not point
                for point in path.points[0, 1:].tolist()
            ):
                raise BlockedError("it goes further past a limit of the state")
            decision = self._context.command_filter.decide_command(request.values, None, 0.0)
            if decision.vetoed:
                raise VetoedError(request, decision)
        hand_over_start = None if source is self._context.history.source else start.position
        return SelectedCommand(
            source, request.message, request.values, None, hand_over_start, request, decision, path
        )

    def _get_trajectory_age(self, command_input: CommandInput, request: Request) -> float:
        """Return the seconds since the trajectory's stamp, on the clock that stamps the state.

        Returns 0 if `request` has no stamp. Uses the gate's clock if the state's is unknown.
        """
        if not request.stamp:
            return 0.0
        clock = self._context.clock
        for model in self._context.channel_models:
            if model.feedback_index is not None:
                now = self._validator.stamps.get_publisher_time(model.feedback_index, clock.now)
                if not math.isnan(now):
                    return now - request.stamp
        # A backup's request may have waited until it was selected.
        return request.age + clock.time - (command_input.deadline - command_input.timeout)


def _get_cautious_scales(profile: Profile) -> Values:
    """Return each channel's factor in cautious mode, or an empty list if all are 1."""
    scale = profile.guard.cautious.scale
    if scale is None:
        scale = DEFAULT_TWIST_SCALE if is_stopped_by_silence(profile) else 1
    scales = [scale.get(name, 1) if isinstance(scale, dict) else scale for name in profile.command]
    return scales if min(scales) < 1 else []
