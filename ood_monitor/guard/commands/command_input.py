"""One topic that offers commands, and its latest request."""

import math

from ood_monitor.guard.codecs.base import Request
from ood_monitor.guard.commands.selection import Source
from ood_monitor.guard.commands.values import BlockedError, Values
from ood_monitor.guard.commands.velocity_estimator import VelocityEstimator
from ood_monitor.guard.notices import STARTUP_GRACE_SECONDS


class CommandInput:
    """Holds a source's `request` until `deadline`, a clock time in seconds.

    `is_fresh` marks a request that has not been decided on, and `is_due` also one that must be
    checked again. `has_received` is whether any message has arrived.
    """

    def __init__(
        self,
        source: Source,
        topic: str,
        timeout: float,
        is_zero_a_stop: bool,
        velocity_estimator: VelocityEstimator,
    ) -> None:
        self.source, self.topic, self.timeout = source, topic, timeout
        self.velocity_estimator = velocity_estimator
        self.request: Request | None = None
        self.deadline = STARTUP_GRACE_SECONDS + timeout
        self.is_fresh = self.is_due = self.has_received = False
        self._is_zero_a_stop = is_zero_a_stop
        self._has_sample_since_request = False
        self._previous_values: Values | None = None
        # For each channel that a partial message carried: its value, and the time.
        self._partial_values: dict[int, tuple[float, float]] = {}
        self._complete_message_time = -math.inf

    def record_arrival(self, time: float) -> None:
        """Set `has_received`, and restart the timeout at `time`. Invalid messages count too."""
        self.has_received, self.deadline = True, time + self.timeout

    def set_request(self, request: Request, time: float) -> None:
        """Store a valid `request` as fresh and due, and set its omitted channels to NaN."""
        previous = self.request
        self._previous_values = previous.values if previous and not previous.trajectory else None
        self.request = request
        self.is_fresh = self.is_due = True
        self._has_sample_since_request = False
        if not request.absent:
            self._complete_message_time = time
            return
        for index, value in enumerate(request.values):
            if index in request.absent:
                request.values[index] = math.nan
            else:
                self._partial_values[index] = value, time

    def fill_absent_channels(self, request: Request, start: Values, time: float) -> None:
        """Fill the omitted channels of `request.values` from the previous request, or else `start`.

        A timed-out channel becomes zero if zero is a stop. Raises BlockedError if a channel has no
        known value.
        """
        for index in request.absent:
            value, value_time = self._partial_values.get(index, (math.nan, -math.inf))
            age = time - max(value_time, self._complete_message_time)
            if self._is_zero_a_stop and age > self.timeout:
                value = 0.0  # a joint whose commands time out stops, as a base would
            elif not math.isnan(previous := (self._previous_values or start)[index]):
                value = previous
            if math.isnan(value):
                raise BlockedError("it leaves out a joint whose command is not known yet")
            request.values[index] = value

    def handle_sample(self) -> None:
        """Mark the stored request for a recheck, from the second sample after its arrival on.

        A slow sender's command stays in force while the robot moves on. This also completes a
        change that a rate limit cut short.
        """
        if self._has_sample_since_request:
            self.request_recheck()
        self._has_sample_since_request = True

    def request_recheck(self) -> None:
        """Set `is_due` if a request is stored and is not a trajectory."""
        self.is_due |= self.request is not None and not self.request.trajectory

    def mark_sent(self, duration: float) -> None:
        """Clear `is_fresh` and `is_due`, and extend the deadline by `duration` seconds."""
        self.is_fresh = self.is_due = False
        self.deadline += duration

    def discard_request(self) -> None:
        """Forget the request: one that was interrupted is never resumed."""
        self.request = None
