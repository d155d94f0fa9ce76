"""The `stop` contingency: zeros for velocities, after an optional ramp."""

import math

from ood_monitor.guard.commands.start_state import get_measured_speed, has_lost_speed
from ood_monitor.guard.commands.values import Values, clamp_between
from ood_monitor.guard.contingencies.base import BURST_SECONDS, Contingency, ContingencyCommand
from ood_monitor.signals.sources import is_stopped_by_silence

# Bounds the ramp at a shutdown, so that the process ends promptly.
MAX_FINAL_RAMP_SECONDS = 1.0
# A base's driver typically times out after 0.5 s. From about then on it may be braking before its
# filtered odometry shows that.
BASE_DRIVER_TIMEOUT_SECONDS = 0.45


class StopContingency(Contingency):
    """Ramps down, and then sends a burst of zeros. Endless zeros would starve a mux's other inputs.

    The ramp never rises, never asks for more speed than the robot has, and obeys the veto.
    """

    def engage(self, is_final: bool) -> None:
        """Start the ramp from the command in force."""
        super().engage(is_final)
        self._ramp_seconds = min(
            self.settings.ramp, MAX_FINAL_RAMP_SECONDS if is_final else math.inf
        )
        self._start_time, self._end_time = self.context.clock.time, math.inf
        self._start = self._previous = self._get_ramp_start()

    def handle_limit_violation(self) -> None:
        """Skip the rest of the ramp, so that the stop command is due at once."""
        if any(self._previous):
            self._previous, self._due_time = self.context.rest_command, -math.inf

    def _compute_command(self) -> ContingencyCommand | None:
        """Advance the ramp and return its command, and then zeros for BURST_SECONDS.

        After that, sets `is_settled` and returns None.
        """
        time = self.context.clock.time
        self.is_settled = time > self._end_time
        if self.is_settled:
            return None
        if any(self._previous):
            self._previous = self._compute_ramp_command(time - self._start_time)
        if not any(self._previous):
            self._end_time = min(self._end_time, time + BURST_SECONDS)
        return ContingencyCommand(self._previous)

    def _get_ramp_start(self) -> Values:
        """Return the command to ramp down from: zeros if the robot may be stopping already."""
        context = self.context
        command = context.history.get_position()
        if command is None or not self._ramp_seconds or context.limits.discrete_values:
            return context.rest_command
        if context.history.is_streaming:
            return command
        # Once the stream has paused, the driver may have timed out and be braking by itself.
        pause_seconds = context.clock.time - context.history.sent_time
        if is_stopped_by_silence(context.profile) and pause_seconds >= BASE_DRIVER_TIMEOUT_SECONDS:
            return context.rest_command
        is_measured = all(
            value == 0 or model.kind == "position" or self._has_trusted_speed(index)
            for index, (value, model) in enumerate(
                zip(command, context.channel_models, strict=True)
            )
        )
        return command if is_measured and not has_lost_speed(context) else context.rest_command

    def _has_trusted_speed(self, index: int) -> bool:
        """Return whether velocity command `index` has a fresh reading that no fault names."""
        readings, state_index = (
            self.context.readings,
            self.context.channel_models[index].feedback_index,
        )
        if state_index is None or readings.names[state_index] in readings.untrusted_channels:
            return False
        return get_measured_speed(self.context, index) is not None

    def _compute_ramp_command(self, elapsed: float) -> Values:
        """Return the linear ramp's command after `elapsed` seconds, or the veto's substitute.

        It exceeds neither the previous command nor the measured speed. Returns `rest_command` if
        the veto finds nothing safe.
        """
        fraction, command = max(1 - elapsed / self._ramp_seconds, 0.0), []
        for index, (start, previous) in enumerate(zip(self._start, self._previous, strict=True)):
            value = clamp_between(start * fraction, 0.0, previous)
            if (speed := get_measured_speed(self.context, index)) is not None:
                value = clamp_between(speed, 0.0, value)
            command.append(value + 0.0)  # not -0
        low, high = [min(value, 0.0) for value in command], [max(value, 0.0) for value in command]
        substitute = self.context.find_safe_substitute(command, low, high, self._previous)
        return substitute or self.context.rest_command
