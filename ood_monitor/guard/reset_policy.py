"""Decides whether a reset request is accepted."""

import math

from ood_monitor.guard.active_events import ActiveEvents
from ood_monitor.guard.clock import Clock
from ood_monitor.guard.events import NOT_READY_EVENTS, Event, Mode

# A reset button that is stuck or held down would clear each latch as it occurs. So after a
# redundant request, none is accepted until the requests have paused for this long.
MIN_RESET_INTERVAL_SECONDS = 1.0
# These recur only after the robot has moved further, so repeated resets would move it in small
# steps. The same interval therefore applies between two resets of latches that they caused.
RECURRING_EVENTS = (Event.ALARM, Event.REGRET, Event.LIMIT_CROSSED, Event.STATE_IMPLAUSIBLE)
RESET_BLOCKING_EVENTS = (*NOT_READY_EVENTS, Event.COMMAND_INVALID)


class ResetRejectedError(Exception):
    """A reset request was rejected, for the reason in the message."""


class ResetPolicy:
    """Rejects a reset while its fault persists, and while requests arrive in rapid succession."""

    def __init__(self, events: ActiveEvents, clock: Clock) -> None:
        self._events, self._clock = events, clock
        self._is_latch_recurring = False
        self._lockout_end_time = self._recurring_lockout_end_time = -math.inf

    def record_latch(self, event: Event) -> None:
        """Record whether `event`, which has latched the gate, is one of RECURRING_EVENTS."""
        self._is_latch_recurring = event in RECURRING_EVENTS

    def evaluate_request(self, mode: Mode) -> bool:
        """Return True to accept a reset request, or False if `mode` has nothing to reset.

        Raises ResetRejectedError during a lockout or one of RESET_BLOCKING_EVENTS. A redundant or
        locked-out request starts a lockout of MIN_RESET_INTERVAL_SECONDS, as does the reset of a
        recurring latch for the next such latch.
        """
        time = self._clock.time
        is_locked_out = time < self._lockout_end_time or (
            self._is_latch_recurring and time < self._recurring_lockout_end_time
        )
        if is_locked_out:
            self._lockout_end_time = time + MIN_RESET_INTERVAL_SECONDS
        for event in RESET_BLOCKING_EVENTS:
            if record := self._events.records.get(event):
                raise ResetRejectedError(str(record))
        if mode in (Mode.WAITING, Mode.ACTIVE):
            self._lockout_end_time = time + MIN_RESET_INTERVAL_SECONDS
            return False
        if is_locked_out:
            raise ResetRejectedError(
                f"reset requests must be at least {MIN_RESET_INTERVAL_SECONDS:g} s apart"
            )
        if self._is_latch_recurring:
            self._recurring_lockout_end_time = time + MIN_RESET_INTERVAL_SECONDS
            self._is_latch_recurring = False
        return True
