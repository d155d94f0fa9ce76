"""The `constant` contingency: a command that the user knows to be safe."""

from ood_monitor.guard.commands.selection import Source
from ood_monitor.guard.commands.start_state import estimate_hand_over_state
from ood_monitor.guard.commands.values import BlockedError
from ood_monitor.guard.contingencies.base import Contingency, ContingencyCommand


class ConstantContingency(Contingency):
    """Streams the declared values. A pose is approached within the motion limits."""

    def engage(self, is_final: bool) -> None:
        """Restart the approach to the declared values, with a command due at once."""
        super().engage(is_final)
        self._has_arrived = False

    def _compute_command(self) -> ContingencyCommand | None:
        """Return the next step toward the declared values; update `is_settled` and `is_moving`.

        Returns None, and sets `degradation`, if the start is unknown or the arm was moved after
        arriving.
        """
        if self._has_arrived and self._check_displaced():
            return None
        context, history = self.context, self.context.history
        values = context.rest_command
        is_hand_over = history.source is not Source.CONTINGENCY
        try:
            start = None if is_hand_over else history.get_motion()
            start = start or estimate_hand_over_state(context, values)
        except BlockedError as error:
            self.degradation = str(error)
            return None
        position, velocity = self._step_toward(start, values)
        self.is_settled = self._has_arrived = position == values
        self.is_moving = any(velocity)
        return ContingencyCommand(position, velocity, start.position if is_hand_over else None)
