"""Applies the hard limits, the motion limits and the veto to one step of a command stream."""

import math

from ood_monitor.guard.commands.command_input import CommandInput
from ood_monitor.guard.commands.context import CommandContext
from ood_monitor.guard.commands.selection import Decision, Shaping, Source
from ood_monitor.guard.commands.values import MotionState, Values, clamp_values

# After a pause in the stream, a request this many times further ahead than any recorded one means
# that the sender went on without the robot.
MAX_LEAD_RATIO_AFTER_PAUSE = 2.0
# A request that moves this many times faster than the recorded speed has jumped.
JUMP_SPEED_RATIO = 2.0


class MotionShaper:
    """Passes a request untouched unless a limit, the veto or a hand-over requires a change.

    From a change on, the joints follow the request through the motion limiter until they meet it.
    """

    def __init__(self, context: CommandContext) -> None:
        self._context, self._limiter, self._limits = context, context.limiter, context.limits
        self._joint_indices = context.limiter.joint_indices
        self._zeros = [0.0] * len(context.channel_models)
        self._steady_errors = [model.steady_error for model in context.channel_models]
        self._previous_goal = self._zeros
        veto = context.command_filter.veto
        self._is_braking_vetoed = veto is not None and veto.holds_positions
        self._has_joint_range = context.stop_bounds is not None or any(
            self._limits.low[index] > -math.inf or self._limits.high[index] < math.inf
            for index in self._joint_indices
        )

    def shape_command(
        self, command_input: CommandInput, start: MotionState, requested: Values, target: Values
    ) -> tuple[Decision, Values, Shaping]:
        """Return the decision on the step from `start` to `target`, its velocity, and the shaping.

        `target` is `requested` itself, unless a state limit has already changed it.
        """
        history, source = self._context.history, command_input.source
        seconds, use_veto = history.get_step_seconds(source), source is Source.CONTROLLER
        shaping = self._get_initial_shaping(source, start, target)
        ramped = target
        if shaping is Shaping.BLENDING and not (
            source is not history.source
            and self._limiter.is_within_recorded_step(start.position, target)
        ):
            ramped = self._limiter.ramp_toward(start.position, target, seconds)
        if self._joint_indices:
            decision, velocity, is_shaped = self._shape_joints(
                command_input, start, requested, ramped, shaping
            )
        else:
            command_filter = self._context.command_filter
            decision = command_filter.decide_command(ramped, start.position, seconds, use_veto)
            velocity, is_shaped = self._zeros, False
        if ramped is not requested:
            decision = decision._replace(limited=True)
        if not is_shaped and ramped is target:
            return decision, velocity, Shaping.NONE
        return decision, velocity, Shaping.LIMITED if shaping is Shaping.NONE else shaping

    def _get_initial_shaping(self, source: Source, start: MotionState, target: Values) -> Shaping:
        """Return BLENDING for a change of source or a jump after a pause, else the last shaping."""
        context = self._context
        if source is not context.history.source:
            return Shaping.BLENDING
        if context.clock.time - context.history.sent_time > self._limits.max_step_seconds and any(
            model.kind == "position"
            and abs(value - origin) > MAX_LEAD_RATIO_AFTER_PAUSE * model.max_lead
            for model, origin, value in zip(
                context.channel_models, start.position, target, strict=True
            )
        ):
            return Shaping.BLENDING
        return context.history.shaping

    def _shape_joints(
        self,
        command_input: CommandInput,
        start: MotionState,
        requested: Values,
        target: Values,
        shaping: Shaping,
    ) -> tuple[Decision, Values, bool]:
        """Apply the range, the motion limits and the veto to one step from `start` toward `target`.

        Returns the decision, its velocity, and whether the step differs from the clamped target,
        which is stored for the next call.
        """
        source = command_input.source
        low, high = self._get_bounds(source, start)
        clamped = self._limits.clamp_command(target, low, high)
        velocity = command_input.velocity_estimator.get_velocity(self._context.clock.time)
        is_changed = clamped is not requested and any(
            clamped[index] != requested[index] for index in self._joint_indices
        )
        if is_changed:
            pairs = zip(velocity, clamped, requested, strict=True)
            velocity = [speed if new == old else 0.0 for speed, new, old in pairs]
        goal = MotionState(clamped, velocity)
        state = goal
        if not self._can_pass(
            command_input, start, goal, is_changed or shaping is not Shaping.NONE
        ):
            limiter = self._limiter
            speeds = limiter.blend_speeds if shaping is Shaping.BLENDING else limiter.max_speeds
            start = self._stop_where_requested(source, start, goal.position)
            state = limiter.step_toward(start, goal, self._get_motion_seconds(source), speeds)
            state = MotionState(clamp_values(state.position, low, high), state.velocity)
        self._previous_goal = goal.position
        decision, stopping = self._keep_stop_safe(source, start, state, low, high)
        is_limited = state.position != target or (stopping is not state and not decision.vetoed)
        decision = Decision(stopping.position, is_limited, *decision[2:])
        return decision, stopping.velocity, stopping is not goal

    def _get_bounds(self, source: Source, start: MotionState) -> tuple[Values, Values]:
        """Return the joints' range, and for the other channels the part of it that is in reach."""
        low, high = self._limits.get_range(start.position)
        if source is Source.CONTROLLER:
            low, high = self._context.narrow_to_stop_bounds(low, high, start.position)
        if len(self._joint_indices) == len(low):
            return low, high
        seconds = self._context.history.get_step_seconds(source)
        reachable = [
            list(side) for side in self._limits.get_reachable_range(start.position, seconds)
        ]
        for index in self._joint_indices:
            reachable[0][index], reachable[1][index] = low[index], high[index]
        return reachable[0], reachable[1]

    def _can_pass(
        self,
        command_input: CommandInput,
        start: MotionState,
        goal: MotionState,
        must_be_continuous: bool,
    ) -> bool:
        """Return whether one step from `start` to `goal` keeps the rate and acceleration limits."""
        history, limits = self._context.history, self._limits
        seconds = history.get_step_seconds(command_input.source)
        if limits.exceeds_max_rate(start.position, goal.position, seconds, self._joint_indices):
            return False
        if not must_be_continuous:
            return not command_input.velocity_estimator.exceeds_acceleration
        # A measured start is off the command that holds the joint there by its steady error.
        is_measured = history.applied is None or history.is_adopted
        margins = self._steady_errors if is_measured else self._zeros
        return self._limiter.is_continuous(start, goal, max(seconds, limits.period), margins)

    def _stop_where_requested(
        self, source: Source, start: MotionState, goal: Values
    ) -> MotionState:
        """Return `start`, at rest for each joint whose `goal` jumped back to just behind it.

        That is how a sender stops the robot at its measured position, which trails the command.
        Returns `start` unchanged if `source` did not send the previous command.
        """
        if source is not self._context.history.source:
            return start
        velocity = start.velocity[:]
        for index in self._joint_indices:
            model, position = self._context.channel_models[index], start.position[index]
            sign = math.copysign(1, velocity[index])
            jump = (self._previous_goal[index] - goal[index]) * sign
            is_jump = jump > JUMP_SPEED_RATIO * model.max_rate * self._limits.period
            if is_jump and 0 <= (position - goal[index]) * sign <= min(jump, model.max_lead):
                velocity[index] = 0.0
        return MotionState(start.position, velocity)

    def _get_motion_seconds(self, source: Source) -> float:
        """Return the seconds since the last command, at most `max_step_seconds`.

        At a change of source, the bound is one sample period.
        """
        context = self._context
        is_hand_over = source is not context.history.source
        max_seconds = 1 / context.profile.rate if is_hand_over else self._limits.max_step_seconds
        return min(context.clock.time - context.history.sent_time, max_seconds)

    def _keep_stop_safe(
        self, source: Source, start: MotionState, state: MotionState, low: Values, high: Values
    ) -> tuple[Decision, MotionState]:
        """Return the veto's decision, and `state` or a step that brakes instead.

        A joint brakes if its stop from `state` would end outside the range, or where the veto
        forbids. The veto is asked about that end point, so it intervenes early enough.
        """
        command_filter, limiter = self._context.command_filter, self._limiter
        use_veto = source is Source.CONTROLLER
        decision = Decision(state.position, limited=False)
        if self._has_joint_range or (use_veto and self._is_braking_vetoed):
            stop = limiter.compute_stop_position(state)
            allowed = clamp_values(stop, low, high)
            if use_veto and self._is_braking_vetoed:
                previous_stop = limiter.compute_stop_position(start)
                decision = command_filter.apply_veto(allowed, low, high, previous_stop)
                allowed = decision.command
            if allowed is not stop:
                seconds = self._get_motion_seconds(source)
                state = limiter.brake_before(start, state, allowed, seconds)
        if use_veto and not self._is_braking_vetoed:
            # This veto steers the robot, so its commands are sent as they are.
            seconds = self._context.history.get_step_seconds(source)
            low, high = self._limits.get_reachable_range(start.position, seconds)
            decision = command_filter.apply_veto(state.position, low, high, start.position)
            if decision.vetoed:
                state = MotionState(decision.command, self._zeros)
        return decision, state
