"""Selects the command source: the operator, else the controller, the backup or the contingency."""

from __future__ import annotations

import math
from typing import Any

from ood_monitor.guard.checks.state_validator import StateValidator
from ood_monitor.guard.codecs.base import Codec, Request
from ood_monitor.guard.commands.command_input import CommandInput
from ood_monitor.guard.commands.context import CommandContext
from ood_monitor.guard.commands.pipeline import CommandPipeline, VetoedError
from ood_monitor.guard.commands.selection import SelectedCommand, Shaping, Source
from ood_monitor.guard.commands.start_state import has_lost_speed
from ood_monitor.guard.commands.statistics import CommandStatistics
from ood_monitor.guard.commands.values import BlockedError, InvalidCommandError, Values
from ood_monitor.guard.contingency_runner import ContingencyRunner
from ood_monitor.guard.events import TRANSIENT_EVENT_SECONDS, Event, EventRecord, Mode
from ood_monitor.guard.state_machine import ModeStateMachine
from ood_monitor.signals.sources import get_topic_settings, is_stopped_by_silence

INVALID_COMMAND_EVENTS = {
    Source.OPERATOR: Event.OPERATOR_INVALID,
    Source.BACKUP: Event.BACKUP_INVALID,
}
# A motion of the gate's own takes its next step after this many periods without a new request.
MAX_STEP_PERIODS = 1.5


class Arbiter:
    """After each input, send what `select_command` returns, and then call `confirm_sent`.

    In shadow there is only the controller, whose commands reach the robot whatever is selected.
    """

    def __init__(
        self,
        context: CommandContext,
        codec: Codec,
        validator: StateValidator,
        state_machine: ModeStateMachine,
        shadow: bool,
    ) -> None:
        self.arm, self.history = context.arm, context.history
        self.statistics = CommandStatistics(context.profile, state_machine.events)
        self._pipeline = CommandPipeline(context, codec, validator, state_machine)
        self._inputs = _create_inputs(context, shadow)
        self._controller = self._inputs[Source.CONTROLLER]
        self._runner = None if shadow else ContingencyRunner(context, codec, state_machine)
        self._context, self._codec, self._aligner = context, codec, validator.aligner
        self._state_machine, self._events = state_machine, state_machine.events
        self._clock, self._shadow = context.clock, shadow
        self._requested: Values | None = None
        self._is_arm_displaced = False
        # Such a robot's controller holds the arm between goals, and reports its set-point.
        self._has_goals = context.profile.guard.action is not None

    @property
    def is_settled(self) -> bool:
        """Whether the contingency's last command is safe to leave in force. True in shadow."""
        return self._runner is None or self._runner.contingency.is_settled

    @property
    def is_braking(self) -> bool:
        """Whether the contingency is still bringing an arm to rest."""
        return self._runner is not None and self._runner.contingency.is_moving

    def submit_command(self, source: Source, message: Any) -> None:
        """Decode `message`, store it as the request of `source`, and restart its timeout.

        An invalid one discards the stored request and activates the source's invalid-command event.
        A valid one from the controller clears COMMAND_INVALID and CONTROLLER_SILENT. It is treated
        as a change of source if the robot has left its last command. An undeclared source is
        ignored.
        """
        if (command_input := self._inputs.get(source)) is None:
            return
        command_input.record_arrival(self._clock.time)
        try:
            request = self._codec.decode_message(message)
        except InvalidCommandError as error:
            self._reject_request(command_input, error, is_fresh=True)
            return
        command_input.set_request(request, self._clock.time)
        if source is self.history.source and self._has_robot_left_command():
            self.history.release_source()
        if source is Source.CONTROLLER:
            self._requested = request.values
            if self._events.records:
                self._events.clear_event(Event.COMMAND_INVALID)
                self._events.clear_event(Event.CONTROLLER_SILENT)

    def admit_goal(self, trajectory: Any) -> str:
        """Return why an action goal is rejected, or make it the command in force and return "".

        It is counted as blocked or passed. An accepted goal discards the controller's stored
        request; a rejected one does not affect a running goal.
        """
        state_machine, estimator = self._state_machine, self._controller.velocity_estimator
        goal_input = CommandInput(Source.CONTROLLER, "", 0.0, False, estimator)
        try:
            if not state_machine.allows_commands:
                mode, cause = state_machine.mode.value, state_machine.cause
                raise BlockedError(f"the gate is {mode} ({cause})")
            if Event.OPERATOR_DRIVING in self._events.records:
                raise BlockedError("the operator is driving")
            request = self._codec.decode_message(trajectory)
            goal_input.record_arrival(self._clock.time)
            goal_input.set_request(request, self._clock.time)
            selected = self._pipeline.process_request(goal_input, request)
        except (InvalidCommandError, BlockedError) as error:
            self.statistics.counts["blocked"] += 1
            return str(error)
        self.statistics.counts["passed"] += 1
        self._controller.discard_request()
        self._record_command(selected)
        return ""

    def continue_from(self, predecessor: Arbiter) -> None:
        """Copy any command history of `predecessor`, and restart the controller's timeout."""
        if predecessor.history.get_position() is not None:
            self.history.copy_from(predecessor.history)
            self._controller.record_arrival(self._clock.time)

    def handle_sample(self) -> None:
        """Update the command inputs, the joint trackers and the contingency for a new sample.

        If the arm was moved externally while no source commands it, its measured pose becomes the
        command in force.
        """
        for command_input in self._inputs.values():
            command_input.handle_sample()
        history = self.history
        if self.arm.joints and (commanded := history.get_position()) is not None:
            self.arm.follow_command(commanded)
            # Only between commands: an arm that is led on from a wrong reading would run away.
            is_idle = self._clock.time - history.sent_time > self._context.limits.max_step_seconds
            self._is_arm_displaced = is_idle and self.arm.is_displaced()
            # While nobody requests a pose, the arm's own is the one to keep.
            is_unclaimed = self._is_controller_silent() and history.source not in self._inputs
            if is_unclaimed and (history.is_adopted or self._is_arm_displaced):
                history.adopt_pose(commanded)
        if self._runner:
            self._runner.contingency.handle_sample()

    def select_command(self) -> SelectedCommand | None:
        """Return the highest-priority source's command or the contingency's; None if none is due.

        Discards expired and blocked requests, and activates the events for rejections and for the
        controller's timeout. If the events changed, update the mode and call this again. During
        SHUTDOWN, all sources are skipped.
        """
        self._check_controller_timeout()
        is_final = Event.SHUTDOWN in self._events.records
        for command_input in () if is_final else self._inputs.values():
            if (request := self._get_eligible_request(command_input)) is None:
                continue
            if self.history.source is command_input.source and not self._is_due(command_input):
                return None
            if request.trajectory and not command_input.is_fresh:
                command_input.discard_request()  # it was interrupted, and would start over
                continue
            try:
                return self._pipeline.process_request(command_input, request)
            except BlockedError as error:
                self._reject_request(command_input, error, command_input.is_fresh)
            except Exception:
                command_input.discard_request()  # or it would keep the contingency from running
                raise
        if self._events.has_changed:
            return None  # the contingency depends on the mode that results
        return self._poll_contingency()

    def confirm_sent(self, selected: SelectedCommand) -> None:
        """Record `selected` as sent: update the history, the statistics and its source's input.

        A source's command disengages the contingency, and a new one from the operator activates the
        event OPERATOR_DRIVING. In shadow, the unmodified request is recorded. A source's selection
        without a `message` updates only the statistics, the event and the input.
        """
        source, request, decision = selected.source, selected.request, selected.decision
        if request and decision:
            command_input = self._inputs[source]
            duration = selected.trajectory.duration if selected.trajectory else 0.0
            if source is Source.CONTROLLER:
                elapsed = self.history.get_elapsed_seconds(source)
                self.statistics.record_sent(request, decision, elapsed, command_input.is_fresh)
            elif source is Source.OPERATOR and command_input.is_fresh:
                seconds = command_input.timeout + duration
                self._events.raise_event(Event.OPERATOR_DRIVING, command_input.topic, seconds)
            command_input.mark_sent(duration)
            if selected.message is None:
                return
            if self._runner:
                self._runner.disengage()
            else:
                velocity = command_input.velocity_estimator.get_velocity(self._clock.time)
                selected = selected._replace(
                    values=request.values, velocity=velocity, shaping=Shaping.NONE
                )
        self._record_command(selected)

    def _has_robot_left_command(self) -> bool:
        """Return whether the robot was moved or stopped during a pause in its commands."""
        is_paused = not self.history.is_streaming
        return self._is_arm_displaced or (is_paused and has_lost_speed(self._context))

    def _is_due(self, command_input: CommandInput) -> bool:
        """Return whether the stored request, or the next step of a shaped motion, is due."""
        history, max_seconds = self.history, MAX_STEP_PERIODS * self._context.limits.period
        return command_input.is_due or (
            history.is_shaping_motion and self._clock.time - history.sent_time > max_seconds
        )

    def _get_eligible_request(self, command_input: CommandInput) -> Request | None:
        """Return the input's request; discard it and return None if it expired or is blocked.

        An operator's request also discards the controller's. If the command filter's decision is
        outdated, the controller's request is marked for a recheck.
        """
        if command_input.request is not None and self._clock.time > command_input.deadline:
            command_input.discard_request()
        if command_input.request is None:
            return None
        controller = self._controller
        is_overridden = command_input.source is Source.OPERATOR and controller.request is not None
        if is_overridden or (command_input is controller and not self._is_controller_allowed()):
            self._block_controller(controller.is_fresh)
        if self._context.command_filter.is_decision_outdated:
            controller.request_recheck()
        return command_input.request

    def _is_controller_allowed(self) -> bool:
        """Return whether the mode lets requests through. Shadow also decides during a latch."""
        state_machine = self._state_machine
        return state_machine.allows_commands or (
            self._shadow and state_machine.mode is Mode.LATCHED
        )

    def _block_controller(self, is_fresh: bool) -> None:
        """Discard the controller's request, and count it as blocked if it `is_fresh`.

        In shadow the robot receives it anyway, so it is recorded as the command in force.
        """
        request = self._controller.request
        self._controller.discard_request()
        self.statistics.record_blocked(is_fresh)
        if self._shadow and request and all(map(math.isfinite, request.values)):
            self._record_command(
                SelectedCommand(Source.CONTROLLER, request.message, request.values)
            )

    def _reject_request(
        self, command_input: CommandInput, error: Exception, is_fresh: bool
    ) -> None:
        """Discard the input's request, and activate the event that corresponds to `error`.

        A controller's rejection is added to the statistics; an operator's clears OPERATOR_DRIVING.
        """
        events, source = self._events, command_input.source
        if source is not Source.CONTROLLER:
            command_input.discard_request()
            if source is Source.OPERATOR:
                events.clear_event(Event.OPERATOR_DRIVING)
            events.raise_event(INVALID_COMMAND_EVENTS[source], str(error), TRANSIENT_EVENT_SECONDS)
            return
        self._block_controller(is_fresh)
        if isinstance(error, InvalidCommandError):
            events.raise_event(Event.COMMAND_INVALID, str(error), command_input.timeout)
            return
        if isinstance(error, VetoedError):
            elapsed = self.history.get_elapsed_seconds(source)
            self.statistics.record_veto_result(error.request, error.decision, elapsed)
        events.raise_event(Event.COMMAND_BLOCKED, str(error))

    def _poll_contingency(self) -> SelectedCommand | None:
        """Return the contingency's command, if one is due.

        In shadow, or while action goals are allowed, release the history's source and return None.
        """
        if self._runner is None:
            self.history.release_source()
            return None
        if self._has_goals and self._state_machine.allows_commands:
            # Any message would replace a goal that is running, or is about to.
            self._runner.disengage()
            self.history.release_source()
            return None
        return self._runner.poll_command(self._controller.has_received)

    def _is_controller_silent(self) -> bool:
        """Return whether the event CONTROLLER_SILENT is active."""
        return Event.CONTROLLER_SILENT in self._events.records

    def _check_controller_timeout(self) -> None:
        """Activate the event CONTROLLER_SILENT once the controller's deadline has passed.

        If the robot stops on silence, the recorded request becomes zero. Skipped for action goals.
        """
        controller, profile = self._controller, self._context.profile
        overdue_seconds = self._clock.time - controller.deadline
        if overdue_seconds <= 0 or self._is_controller_silent() or self._has_goals:
            return
        if is_stopped_by_silence(profile) and controller.has_received:
            # As in training, silence requests a stop, so that stop is no intervention.
            self._requested = [0.0] * len(profile.command)
        description = f"no command for {controller.timeout:g} s, so the contingency takes over"
        channels = tuple(profile.command)
        measured = (controller.timeout + overdue_seconds,) * len(channels)
        expected = (controller.timeout,) * len(channels)
        self._events.add_record(
            EventRecord(
                Event.CONTROLLER_SILENT, description, math.inf, channels, measured, expected
            )
        )

    def _record_command(self, selected: SelectedCommand) -> None:
        """Record `selected` in the history and, without action goals, in the aligner and filter."""
        self.history.record_command(selected)
        if not self._has_goals:
            requested, applied = self._requested or selected.values, selected.values
            self._aligner.handle_command(self._clock.now, requested, applied, requested != applied)
            self._context.command_filter.record_command(applied)


def _create_inputs(context: CommandContext, shadow: bool) -> dict[Source, CommandInput]:
    """Return an input for each source that the profile declares, in order of priority."""
    profile = context.profile
    operator, contingency = profile.guard.operator, profile.guard.contingency
    topics = {}
    if operator and not shadow:
        topics[Source.OPERATOR] = operator.topic, operator.timeout
    timeout = min(get_topic_settings(profile, name).timeout for name in profile.command)
    topics[Source.CONTROLLER] = "", timeout
    if contingency and contingency.kind == "backup" and not shadow:
        topics[Source.BACKUP] = contingency.topic, contingency.timeout
    is_zero_a_stop = context.limits.is_zero_a_stop
    return {
        source: CommandInput(source, *topic, is_zero_a_stop, context.create_velocity_estimator())
        for source, topic in topics.items()
    }
