"""Applies the state machine's result: the latch file, the mode, the side calls and the notices."""

import math

from ood_monitor.guard.checks.state_validator import StateValidator
from ood_monitor.guard.clock import Clock
from ood_monitor.guard.events import TRANSIENT_EVENT_SECONDS, Event, Mode
from ood_monitor.guard.latch import LatchStore, SavedLatch
from ood_monitor.guard.outputs import Outputs
from ood_monitor.guard.state_machine import ModeStateMachine

# Shorter than the duration of LATCH_NOT_STORED, which so stays active while the retries fail.
STORE_RETRY_SECONDS = TRANSIENT_EVENT_SECONDS / 2


class StatusPublisher:
    """Keeps `outputs` and `latch_store` consistent with the state machine.

    Each step is marked as done before it is attempted, so one that raises does not block the rest.
    """

    def __init__(
        self,
        state_machine: ModeStateMachine,
        validator: StateValidator,
        outputs: Outputs,
        latch_store: LatchStore | None,
        clock: Clock,
        shadow: bool,
    ) -> None:
        self._state_machine, self._outputs = state_machine, outputs
        self._readings, self._stamps = validator.readings, validator.stamps
        self._latch_store = None if shadow else latch_store
        self._clock, self._shadow = clock, shadow
        self._notices = state_machine.notices.queue
        self._published_mode: Mode | None = None
        self._has_started_side_calls = self._has_written_marker = False
        self._stored_latch: SavedLatch | None = None
        self._next_store_time = -math.inf

    def restore_latch(self) -> None:
        """Activate the event LATCH_RESTORED if an earlier gate left a latch or crashed.

        Also restores the latch's faulty and stuck channels.
        """
        if self._latch_store and (latch := self._latch_store.load()):
            self._stored_latch = latch if self._latch_store.is_saved else None
            self._stamps.stuck_channels.update(latch.stuck_channels)
            self._readings.mark_faulty(latch.channels, "sensory")
            self._state_machine.events.raise_event(Event.LATCH_RESTORED, latch.cause)

    def publish_changes(self) -> None:
        """Update the latch file, and publish a changed mode and the queued notices.

        Starts the side calls at a new latch, and writes the crash marker once commands are allowed.
        """
        state_machine, latch_store = self._state_machine, self._latch_store
        is_latched = state_machine.mode is Mode.LATCHED
        if latch_store:
            if (latch := self._build_latch() if is_latched else None) != self._stored_latch:
                self._store_latch(latch_store, latch)
            if state_machine.allows_commands and not self._has_written_marker:
                self._has_written_marker = True
                latch_store.write_running_marker()
        if state_machine.mode is not self._published_mode:
            self._published_mode = state_machine.mode
            self._outputs.publish_mode(state_machine.mode, state_machine.cause)
        if is_latched != self._has_started_side_calls:
            self._has_started_side_calls = is_latched
            if is_latched and not self._shadow:
                self._outputs.start_side_calls()
        while self._notices:
            self._outputs.publish_notice(self._notices.pop(0))

    def record_clean_exit(self) -> None:
        """Remove the crash marker, unless it is the only record of a latch."""
        latch_store = self._latch_store
        if latch_store and (latch_store.is_saved or self._state_machine.mode is not Mode.LATCHED):
            latch_store.remove_running_marker()

    def _build_latch(self) -> SavedLatch:
        """Return the current latch, with all the faults that have been found so far."""
        return SavedLatch(
            self._state_machine.cause.removeprefix(f"{Event.LATCH_RESTORED.value}: "),
            tuple(sorted(self._readings.faulty_channels)),
            tuple(sorted(self._stamps.stuck_channels)),
        )

    def _store_latch(self, latch_store: LatchStore, latch: SavedLatch | None) -> None:
        """Write the latch file, or delete it if `latch` is None.

        An OSError activates the event LATCH_NOT_STORED. Retries in the same mode are skipped for
        STORE_RETRY_SECONDS.
        """
        state_machine = self._state_machine
        if state_machine.mode is self._published_mode and self._clock.time < self._next_store_time:
            return
        self._next_store_time = self._clock.time + STORE_RETRY_SECONDS
        try:
            if latch:
                latch_store.save(latch)
            else:
                latch_store.clear()
        except OSError as error:
            outcome = "would lose the latch" if latch else "would latch again"
            state_machine.events.raise_event(
                Event.LATCH_NOT_STORED, f"{error}; a restart {outcome}", TRANSIENT_EVENT_SECONDS
            )
        else:
            self._stored_latch, self._next_store_time = latch, -math.inf
