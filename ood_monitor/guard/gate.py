"""The gate's decision core. It takes messages and times, and calls its `Outputs`.

Every input is processed in the same four stages:

1. Its handler activates and clears events, which changes no mode.
2. The state machine updates the mode from all of them.
3. The arbiter selects a command under that mode, and it is sent.
4. The mode, the latch file and the notices are published.

Stages 3 and 4 can activate events too, as when a command proves to be invalid. Those are fed back
to stage 2 before the call returns, so the contingency never waits for the next input.
"""

import contextlib
import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ood_monitor.errors import describe_exception
from ood_monitor.guard.active_events import ActiveEvents
from ood_monitor.guard.arbiter import Arbiter
from ood_monitor.guard.checks.state_validator import StateValidator
from ood_monitor.guard.checks.tracking import is_trajectory_followed
from ood_monitor.guard.clock import Clock, FaultyClockError
from ood_monitor.guard.codecs.base import Codec, ListCodec
from ood_monitor.guard.commands.channel_models import check_command_settings
from ood_monitor.guard.commands.context import CommandContext
from ood_monitor.guard.commands.filter import CommandFilter
from ood_monitor.guard.commands.selection import Decision, SelectedCommand, Source
from ood_monitor.guard.commands.values import Values
from ood_monitor.guard.commands.watched import WatchedCommand
from ood_monitor.guard.events import (
    TRANSIENT_EVENT_SECONDS,
    Event,
    EventRecord,
    Mode,
    Response,
    build_response_table,
)
from ood_monitor.guard.latch import LatchStore
from ood_monitor.guard.monitoring.alarms import AlarmHandler
from ood_monitor.guard.monitoring.verdict_watchdog import VerdictWatchdog
from ood_monitor.guard.outputs import Notice, Outputs, Status
from ood_monitor.guard.reset_policy import ResetRejectedError
from ood_monitor.guard.state_machine import NO_VERDICT_CAUSE, ModeStateMachine
from ood_monitor.guard.status_publisher import StatusPublisher
from ood_monitor.model import Model
from ood_monitor.protocol.verdict import Verdict
from ood_monitor.signals.samples import NUMBER_COLUMN

# The gate ticks twice per sample period. The lower bound limits the CPU load on a fast robot, and
# the upper bound limits the reaction time on a slow one.
MIN_TICK_SECONDS, MAX_TICK_SECONDS = 0.01, 0.05
# How long a shutdown waits for the contingency to reach its final command.
MAX_SHUTDOWN_SECONDS = 2.0
# Bounds the mode updates in one input. Each follows a change of the events, and few causes chain.
MAX_UPDATE_COUNT = 10


class Gate:
    """Decides which command reaches the robot. Call `handle_tick` every `tick_period` seconds.

    Every input takes `ros_time`, and `steady_time` from a clock that never pauses or jumps, both in
    seconds. No input raises: an exception becomes an event.
    """

    def __init__(
        self,
        model: Model,
        outputs: Outputs,
        codec: Codec | None = None,
        latch: LatchStore | None = None,
        shadow: bool = False,
    ) -> None:
        profile, envelope = model.profile, model.envelope
        self.tick_period = min(max(0.5 / profile.rate, MIN_TICK_SECONDS), MAX_TICK_SECONDS)
        self._model, self._outputs, self._shadow = model, outputs, shadow
        self._clock = clock = Clock(profile)
        self._verdict_watchdog = VerdictWatchdog(profile)
        self._events = events = ActiveEvents(build_response_table(profile.guard), clock)
        self._state_machine = state_machine = ModeStateMachine(events, clock, shadow)
        self._state_validator = validator = StateValidator(profile, envelope, events, clock)
        self._command_filter = command_filter = CommandFilter(model)
        readings = validator.readings
        self._alarm_handler = AlarmHandler(model, command_filter.veto, state_machine, readings)
        self._publisher = StatusPublisher(state_machine, validator, outputs, latch, clock, shadow)
        self._publisher.restore_latch()
        self._arbiter = self._watched_command = None
        self._state_channel_count = len(profile.state)
        if profile.guard.is_command_read_only:
            self._watched_command = WatchedCommand(profile, validator.aligner, events, clock)
        # Goals are ROS messages, so without a codec for them their reference is only watched.
        if profile.guards_commands and (codec or not self._watched_command):
            codec = codec or ListCodec(profile)
            if not shadow:
                check_command_settings(profile, envelope)
            context = CommandContext(model, command_filter, readings, clock)
            self._arbiter = Arbiter(context, codec, validator, state_machine, shadow)
        self._shutdown_start_time, self._last_request_time = math.inf, -math.inf
        self._previous_model_digest: str | None = None
        # Whether the robot follows the last goal admitted: no command has been sent since.
        self.is_goal_in_force = False
        if muted := tuple(profile.detection.mute):
            events.add_record(
                EventRecord(Event.MUTED, "only the plain rules watch this", channels=muted)
            )
        state_machine.update()

    @property
    def mode(self) -> Mode:
        """The mode after the latest input."""
        return self._state_machine.mode

    @property
    def cause(self) -> str:
        """The reason for the current mode."""
        return self._state_machine.cause

    @property
    def active_events(self) -> Mapping[Event, EventRecord]:
        """The latest record of each active event, oldest event first."""
        return self._events.records

    @property
    def has_started(self) -> bool:
        """Whether this gate, or one that it replaces, has ever left WAITING."""
        return self._state_machine.has_started

    @property
    def is_blocking(self) -> bool:
        """Whether the controller's commands are kept from the robot. Never true in shadow."""
        return not self._shadow and not self._state_machine.allows_commands

    @property
    def is_braking(self) -> bool:
        """Whether the contingency is still bringing an arm to rest."""
        return self._arbiter is not None and self._arbiter.is_braking

    @property
    def is_trajectory_followed(self) -> bool:
        """Whether the controller's reference is following a trajectory that is still running."""
        return self._arbiter is not None and is_trajectory_followed(
            self._arbiter.history, self._model.envelope, self._clock.time
        )

    @property
    def applied_command(self) -> Values | None:
        """The command that the robot has, or that holds it where it was moved to, if known."""
        return self._arbiter.history.get_position() if self._arbiter else None

    @property
    def decision(self) -> Decision | None:
        """The decision on the controller's current request; None if there is none or it blocked."""
        return self._arbiter.statistics.latest if self._arbiter else None

    def handle_state(
        self,
        indices: Sequence[int],
        values: Sequence[float],
        ros_time: float,
        steady_time: float,
        stamp: float = 0.0,
    ) -> None:
        """Process one state message: the `values` of the channels at `indices`.

        `stamp` is the header's time in seconds, on any clock, or 0 for none. Watched command
        channels are numbered after the state channels, and come last in `indices`.
        """
        state_count = len(indices)
        if self._watched_command:
            state_count = bisect_left(indices, self._state_channel_count)
        if state_count == len(indices):
            self._dispatch_input(
                ros_time, steady_time, self._on_state, indices, values, stamp, ros_time
            )
            return
        if state_count:
            self.handle_state(
                indices[:state_count], values[:state_count], ros_time, steady_time, stamp
            )
        command_indices = [index - self._state_channel_count for index in indices[state_count:]]
        entries = zip(command_indices, values[state_count:], strict=True)
        self._dispatch_input(ros_time, steady_time, self._on_watched_command, entries)

    def handle_command(self, message: Any, ros_time: float, steady_time: float) -> None:
        """Process a command from the controller, and send the robot what is selected."""
        self._dispatch_input(ros_time, steady_time, self._on_command, Source.CONTROLLER, message)

    def handle_operator_command(self, message: Any, ros_time: float, steady_time: float) -> None:
        """Process a command from the operator, which takes priority over the controller's."""
        self._dispatch_input(ros_time, steady_time, self._on_command, Source.OPERATOR, message)

    def handle_backup_command(self, message: Any, ros_time: float, steady_time: float) -> None:
        """Process a command from the backup controller, for use while the controller's is not."""
        self._dispatch_input(ros_time, steady_time, self._on_command, Source.BACKUP, message)

    def handle_goal(self, trajectory: Any, ros_time: float, steady_time: float) -> str:
        """Check an action goal's trajectory. Return the reason to reject it, or "" to accept it.

        A rejection is published as a notice. An accepted goal becomes the command in force, so the
        caller must forward it at once.
        """
        # An input of its own, so that the goal is checked under the mode that results from it.
        self._dispatch_input(ros_time, steady_time, self._state_validator.check_freshness)
        rejection = "it could not be checked"

        def check_goal() -> None:
            """Store the arbiter's `rejection`; publish it, or else set `is_goal_in_force`."""
            nonlocal rejection
            assert self._arbiter
            if rejection := self._arbiter.admit_goal(trajectory):
                self.report_rejected_goal(rejection)
            else:
                self.is_goal_in_force = True

        self._dispatch_input(ros_time, steady_time, check_goal)
        return rejection

    def handle_verdict(self, verdict: Verdict, ros_time: float, steady_time: float) -> None:
        """Process the monitor's verdict on the samples up to `verdict.sample`."""
        self._dispatch_input(ros_time, steady_time, self._on_verdict, verdict)

    def handle_tick(self, ros_time: float, steady_time: float) -> None:
        """Check all timeouts, and send the contingency's next command if one is due."""
        self._dispatch_input(ros_time, steady_time, self._on_tick)

    def report_event(
        self, event: Event, description: str, ros_time: float, steady_time: float
    ) -> None:
        """Activate an external `event` for TRANSIENT_EVENT_SECONDS, and respond to it."""
        self._dispatch_input(ros_time, steady_time, self._raise_transient, event, description)

    def report_rejected_goal(self, reason: str) -> None:
        """Publish a notice that an action goal was rejected for `reason`."""
        # Not activated as an event, which would merge rejections that come close together.
        self._outputs.publish_notice(Notice(Event.GOAL_REJECTED, reason, Response.WARN))

    def reset(self, ros_time: float, steady_time: float) -> tuple[bool, str]:
        """Run a tick, then clear the latch or cautious mode, and the detectors' statistics.

        Returns (success, message). In the modes WAITING and ACTIVE it succeeds but clears nothing.
        It is refused before the first verdict, while a fault persists, or too soon after another
        request.
        """
        self.handle_tick(ros_time, steady_time)
        if not self._verdict_watchdog.has_verdict:
            return False, f"refused: {NO_VERDICT_CAUSE}"
        try:
            is_needed = self._state_machine.request_reset()
        except ResetRejectedError as error:
            return False, f"refused: {error}"
        if not is_needed:
            return True, "there is no latch, so the detectors keep their statistics"
        self._dispatch_input(ros_time, steady_time, self._on_reset)
        return True, "the latch and the detectors' statistics are cleared"

    def shutdown(self, ros_time: float, steady_time: float) -> bool:
        """Activate the event SHUTDOWN and run the contingency. Call every `tick_period` until True.

        The robot then has a command that is safe to keep, or MAX_SHUTDOWN_SECONDS have passed, and
        the exit is recorded as clean.
        """
        if self._shutdown_start_time == math.inf:
            self._shutdown_start_time = steady_time
        else:
            # The adapter may no longer be receiving a simulator's clock.
            ros_time = self._clock.now + steady_time - self._clock.steady_time
        description = "the gate was told to stop"
        self._dispatch_input(
            ros_time, steady_time, self._events.raise_event, Event.SHUTDOWN, description
        )
        is_settled = self._arbiter is None or self._arbiter.is_settled
        if is_done := is_settled or steady_time - self._shutdown_start_time > MAX_SHUTDOWN_SECONDS:
            self._publisher.record_clean_exit()
        return is_done

    def create_successor(
        self, model: Model, codec: Codec | None, latch: LatchStore | None
    ) -> "Gate":
        """Return a gate with another `model` that continues this one's clock, stamps and motion.

        It uses the same outputs, and this gate's exit is recorded as clean. Its contingency
        controls the robot until it has a verdict.
        """
        self._publisher.record_clean_exit()
        successor = Gate(model, self._outputs, codec, latch, self._shadow)
        successor._previous_model_digest = self._model.digest
        successor._clock.continue_from(self._clock)
        successor.is_goal_in_force = self.is_goal_in_force
        validator = successor._state_validator
        validator.stamps.continue_from(self._state_validator.stamps)
        state_timeout = max(validator.readings.timeouts)
        successor._state_machine.continue_from(self._state_machine, state_timeout)
        if successor._arbiter and self._arbiter:
            successor._arbiter.continue_from(self._arbiter)
        return successor

    def get_status(self) -> Status:
        """Return a snapshot of the mode, the active events, the veto and the input ages."""
        veto = self._command_filter.veto
        notes = self._model.veto.notes if self._model.veto else None
        input_times = (*self._state_validator.readings.measurement_times, self._last_request_time)
        return Status(
            mode=self.mode,
            cause=self.cause,
            active_events=self._events.list_by_severity(),
            veto=veto.kind if veto else notes[0] if notes else "No veto.",
            regret=self._alarm_handler.regret.level,
            counts=dict(self._arbiter.statistics.counts) if self._arbiter else {},
            margin=veto.margin if veto else None,
            ages=[self._clock.time - time for time in input_times],
        )

    def _dispatch_input(
        self, ros_time: float, steady_time: float, handler: Callable[..., None], *arguments: Any
    ) -> None:
        """Advance the clock, run `handler`, update the mode, send a command and publish.

        An exception activates the event EXCEPTION or CLOCK_FAULTY. The later stages still run, so
        that the contingency is always sent.
        """
        events = self._events
        try:
            if jump_seconds := self._clock.advance(ros_time, steady_time):
                self._on_clock_jump(jump_seconds)
            handler(*arguments)
        except FaultyClockError as error:
            self._raise_transient(Event.CLOCK_FAULTY, str(error))
        except Exception as error:
            self._raise_transient(Event.EXCEPTION, describe_exception(error))
        try:
            self._update_mode_and_send()
            self._publisher.publish_changes()
            if events.has_changed:  # the latch could not be stored
                self._state_machine.update()
                self._publisher.publish_changes()
        except Exception as error:
            self._raise_transient(Event.EXCEPTION, describe_exception(error))
            for stage in self._update_mode_and_send, self._publisher.publish_changes:
                with contextlib.suppress(Exception):
                    stage()

    def _update_mode_and_send(self) -> None:
        """Update the mode and send the selected command, until the events stop changing.

        Then publishes the vetoes. Sending clears `is_goal_in_force`. Raises RuntimeError after
        MAX_UPDATE_COUNT iterations. If the command channels are read-only, it only updates the
        mode, once.
        """
        arbiter, last_selected = self._arbiter, None
        for _ in range(MAX_UPDATE_COUNT):
            self._state_machine.update()
            if arbiter is None:
                return
            if selected := arbiter.select_command():
                if not (self._shadow or selected.message is None):
                    self._outputs.publish_command(selected.message)
                    self.is_goal_in_force = False
                arbiter.confirm_sent(selected)
                last_selected = selected
            if not self._events.has_changed:
                break
        else:
            raise RuntimeError(f"the events still change after {MAX_UPDATE_COUNT} mode updates")
        if arbiter.statistics.vetoes:
            self._publish_vetoes(arbiter.statistics.vetoes, last_selected)

    def _publish_vetoes(
        self, vetoes: list[tuple[Values, float]], selected: SelectedCommand | None
    ) -> None:
        """Remove each (request, margin) from `vetoes`, and report it with its replacement."""
        decision = selected.decision if selected else None
        applied = decision.command if decision else self.applied_command
        while vetoes:
            requested, margin = vetoes.pop(0)
            self._outputs.publish_veto(requested, applied or [], margin)

    def _raise_transient(self, event: Event, description: str) -> None:
        """Make `event` active for TRANSIENT_EVENT_SECONDS."""
        self._events.raise_event(event, description, TRANSIENT_EVENT_SECONDS)

    def _on_clock_jump(self, jump_seconds: float) -> None:
        """Restart the state checks; activate CLOCK_JUMPED, and CLOCK_FAULTY if it is erratic."""
        self._state_validator.handle_clock_jump(jump_seconds)
        self._raise_transient(Event.CLOCK_JUMPED, f"by {jump_seconds:+.2f} s")
        if self._clock.is_erratic:
            self._raise_transient(Event.CLOCK_FAULTY, "the ROS clock jumps repeatedly")

    def _on_state(
        self, indices: Sequence[int], values: Sequence[float], stamp: float, ros_time: float
    ) -> None:
        """Validate a state message, and update the joint trackers.

        A sample that it completes goes to the verdict watchdog, the veto, the monitor, the alarm
        handler and the arbiter. A stop overrun activates LIMIT_AHEAD or STOPS_WORSE.
        """
        sample = self._state_validator.process_message(indices, values, stamp, ros_time)
        arbiter, watchdog = self._arbiter, self._verdict_watchdog
        if arbiter and arbiter.arm.joints:
            arbiter.arm.add_readings(indices, values)
        if sample is not None:
            watchdog.record_sample(int(sample.rows[0, NUMBER_COLUMN]), self._clock.running_time)
            if overrun := self._command_filter.observe_samples(sample):
                event = Event.LIMIT_AHEAD if overrun.near else Event.STOPS_WORSE
                self._events.add_record(
                    EventRecord(event, overrun.text, TRANSIENT_EVENT_SECONDS, overrun.channels)
                )
            self._outputs.publish_samples(sample, watchdog.epoch)
            self._alarm_handler.handle_sample(sample)
            if arbiter:
                arbiter.handle_sample()

    def _on_command(self, source: Source, message: Any) -> None:
        """Check that the state is fresh, and store `message` as the latest request of `source`."""
        self._state_validator.check_freshness()
        if source is Source.CONTROLLER:
            self._last_request_time = self._clock.time
        if self._arbiter:
            self._arbiter.submit_command(source, message)
        elif self._watched_command and source is Source.CONTROLLER:
            self._on_watched_command(enumerate(message))

    def _on_watched_command(self, entries: Iterable[tuple[int, float]]) -> None:
        """Record (channel index, value) entries of a command that does not pass the gate.

        Once complete, the command becomes the reference set-point in the arbiter's history.
        """
        assert self._watched_command
        self._last_request_time = self._clock.time
        if (command := self._watched_command.update_channels(entries)) and self._arbiter:
            self._arbiter.history.set_reference(command)

    def _on_verdict(self, verdict: Verdict) -> None:
        """Apply a verdict of the current epoch: update the alarm, freshness and timeout events.

        It also lets the gate leave WAITING. Another model's verdict activates WRONG_MODEL instead.
        One from the previous model is ignored until the current model's first verdict.
        """
        watchdog, digest = self._verdict_watchdog, self._model.digest
        if verdict.model != digest:
            if verdict.model == self._previous_model_digest and not watchdog.has_verdict:
                return  # it was in flight during the model switch
            description = f"it has {verdict.model[:12]}, the gate {digest[:12]}"
            self._events.raise_event(Event.WRONG_MODEL, description, watchdog.timeout)
        elif watchdog.record_verdict(verdict):
            self._alarm_handler.handle_verdict(verdict)
            self._state_validator.check_freshness()
            self._check_verdict_timeout()
            self._state_machine.confirm_verdict()

    def _on_tick(self) -> None:
        """Tick the clock; update the freshness, verdict and pause events; clear expired ones."""
        events = self._events
        self._clock.handle_tick()
        self._state_validator.check_freshness()
        self._check_verdict_timeout()
        if self._clock.is_paused:
            events.raise_event(Event.CLOCK_PAUSED, "the ROS clock is not advancing")
        else:
            events.clear_event(Event.CLOCK_PAUSED)
        events.clear_expired()

    def _on_reset(self) -> None:
        """Increment the detectors' epoch; reset the state checks, the veto and the veto average."""
        self._verdict_watchdog.epoch += 1
        self._state_validator.reset_baseline()
        if self._command_filter.veto:
            self._command_filter.veto.reset_baseline()
        if self._arbiter:
            self._arbiter.statistics.reset_veto_average()

    def _check_verdict_timeout(self) -> None:
        """Activate the event VERDICT_LATE if a sample's verdict is overdue, and else clear it."""
        watchdog = self._verdict_watchdog
        if watchdog.is_late(self._clock.running_time):
            description = f"the monitor is more than {watchdog.timeout:g} s behind, or down"
            self._events.raise_event(Event.VERDICT_LATE, description)
        else:
            self._events.clear_event(Event.VERDICT_LATE)
