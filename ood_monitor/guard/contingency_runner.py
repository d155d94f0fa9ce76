"""Runs the contingency while no other source commands the robot."""

import operator

from ood_monitor.guard.codecs.base import Codec
from ood_monitor.guard.commands.context import CommandContext
from ood_monitor.guard.commands.selection import SelectedCommand, Source
from ood_monitor.guard.contingencies import create_contingency
from ood_monitor.guard.events import TRANSIENT_EVENT_SECONDS, Event, Mode
from ood_monitor.guard.state_machine import ModeStateMachine


class ContingencyRunner:
    """Decides when the `contingency` starts afresh, and encodes and reports its commands."""

    def __init__(
        self, context: CommandContext, codec: Codec, state_machine: ModeStateMachine
    ) -> None:
        self.contingency = create_contingency(context)
        self._context, self._codec, self._state_machine = context, codec, state_machine
        declared = context.profile.guard.contingency
        self._backup_topic = declared.topic if declared else ""
        self._triggers: tuple[float, ...] | None = None

    def disengage(self) -> None:
        """Disengage the contingency, so that the next `poll_command` restarts it."""
        self._triggers = None
        self.contingency.disengage()

    def poll_command(self, has_controller: bool) -> SelectedCommand | None:
        """Return the contingency's encoded command, or None if none is due or can be built.

        Restarts the contingency after `disengage`, a latch, a shutdown, a stall, or once
        `has_controller` (the controller has sent a message) becomes true. Activates the event
        LAST_RESORT if the contingency is degraded or replaces a backup controller.
        """
        context, events = self._context, self._state_machine.events
        is_final = Event.SHUTDOWN in events.records
        # Each of these restarts it: an earlier stop may be over, or have had no subscriber.
        reasons = self._state_machine.mode is Mode.LATCHED, is_final, has_controller
        previous, self._triggers = self._triggers, (*reasons, context.clock.stalled_at)
        if previous is None or any(map(operator.gt, self._triggers, previous)):
            self._engage(is_final)
        # A robot that nobody has commanded yet is left alone.
        if not (any(reasons) or context.history.applied):
            return None
        if Event.LIMIT_CROSSED in events.records or Event.LIMIT_AHEAD in events.records:
            self.contingency.handle_limit_violation()
        command = self.contingency.poll_command()
        detail = self.contingency.degradation
        if self._backup_topic and command and not is_final:
            kind = self.contingency.settings.kind
            detail = f"no usable command on {self._backup_topic}: `{kind}` drives"
        if detail:
            events.raise_event(Event.LAST_RESORT, detail, TRANSIENT_EVENT_SECONDS)
        if command is None:
            return None
        trajectory = command.trajectory
        message = trajectory and self._codec.build_trajectory_message(trajectory)
        if message is None:
            message, trajectory = self._codec.build_message(command.values), None
        if message is None:
            return None
        return SelectedCommand(
            Source.CONTINGENCY,
            message,
            command.values,
            command.velocity,
            command.start,
            trajectory=trajectory,
        )

    def _engage(self, is_final: bool) -> None:
        """Release the history's source, and restart the contingency.

        After a stall, the non-position channels in force are assumed to be at `rest_command`.
        """
        context, history = self._context, self._context.history
        history.release_source()
        if history.has_stalled_since_command and history.applied:
            # The robot may have been stopped meanwhile, so no ramp starts from its old command.
            channels = zip(
                context.channel_models, history.applied, context.rest_command, strict=True
            )
            history.assume_applied(
                [last if model.kind == "position" else rest for model, last, rest in channels]
            )
        self.contingency.engage(is_final)
