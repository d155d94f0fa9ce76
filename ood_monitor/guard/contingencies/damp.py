"""The `damp` contingency: an effort against each measured velocity."""

import math

from ood_monitor.guard.commands.selection import Source
from ood_monitor.guard.contingencies.base import Contingency, ContingencyCommand


class DampContingency(Contingency):
    """Streams minus `gain` times each velocity, and zero for one that can't be trusted."""

    def handle_sample(self) -> None:
        """Make a command due at each new sample."""
        self._due_time = -math.inf

    def _compute_command(self) -> ContingencyCommand | None:
        """Return minus `gain` times each measured velocity, within the range and `max_rate`.

        Other channels, and all at a shutdown, get their `rest_command`. So does one with an
        untrusted velocity, which sets `degradation`. `is_settled` is false while `max_rate` limits
        the result.
        """
        context, gain = self.context, self.settings.gain
        readings, limits, efforts = context.readings, context.limits, context.rest_command[:]
        for index, name in enumerate(limits.names):
            if self._is_final or name not in self.settings.measured:
                continue
            measured = self.settings.measured[name]
            state_index = readings.names.index(measured)
            effort = -readings.latest[state_index] * (
                gain[name] if isinstance(gain, dict) else gain
            )
            is_trusted = measured not in readings.untrusted_channels
            if is_trusted and readings.is_recent(state_index) and math.isfinite(effort):
                efforts[index] = effort + 0.0  # not -0
            else:
                self.degradation = self._describe_unusable(measured)
        if not any(efforts):
            return ContingencyCommand(efforts)
        previous = context.history.get_position() or context.rest_command
        seconds = context.history.get_step_seconds(Source.CONTINGENCY)
        command = limits.clamp_command(efforts, *limits.get_reachable_range(previous, seconds))
        self.is_settled = command == limits.clamp_command(efforts, limits.low, limits.high)
        return ContingencyCommand(command)
