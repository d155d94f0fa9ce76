"""The state and the limits that the command pipeline and the contingencies share."""

import math
from itertools import chain

from ood_monitor.guard.clock import Clock
from ood_monitor.guard.commands.arm import ArmTracker
from ood_monitor.guard.commands.filter import CommandFilter
from ood_monitor.guard.commands.history import CommandHistory
from ood_monitor.guard.commands.motion_limiter import MotionLimiter
from ood_monitor.guard.commands.stop_bounds import compute_stop_bounds
from ood_monitor.guard.commands.values import Values
from ood_monitor.guard.commands.velocity_estimator import VelocityEstimator
from ood_monitor.guard.readings import Readings
from ood_monitor.model import Model


class CommandContext:
    """Builds and holds the objects that describe one robot's commands."""

    def __init__(
        self, model: Model, command_filter: CommandFilter, readings: Readings, clock: Clock
    ) -> None:
        self.profile, self.readings, self.clock = model.profile, readings, clock
        self.envelope = model.envelope
        self.command_filter, self.limits = command_filter, command_filter.limits
        command_filter.compensate_latency(readings, clock)
        self.channel_models = command_filter.channel_models
        self.limiter = MotionLimiter(model.profile, self.channel_models)
        self.arm = ArmTracker(model.profile, model.envelope, self.channel_models, readings, clock)
        self.history = CommandHistory(self.limits, self.limiter, self.arm, clock)
        contingency = model.profile.guard.fallback
        declared = contingency.values if contingency else {}
        # The contingency's declared value for each channel, and else zero.
        self.rest_command: Values = [declared.get(name, 0.0) for name in model.profile.command]
        # The gate itself brakes a joint before each limit that the veto does not enforce.
        stop_bounds = compute_stop_bounds(model, self.arm)
        self.stop_bounds = stop_bounds if any(map(math.isfinite, chain(*stop_bounds))) else None

    def narrow_to_stop_bounds(
        self, low: Values, high: Values, position: Values
    ) -> tuple[Values, Values]:
        """Return `low` and `high` within `stop_bounds`, which are widened to include `position`."""
        if self.stop_bounds is None:
            return low, high
        lowest, highest = (
            map(min, self.stop_bounds[0], position),
            map(max, self.stop_bounds[1], position),
        )
        return list(map(max, low, lowest)), list(map(min, high, highest))

    def find_safe_substitute(
        self, command: Values, low: Values, high: Values, previous: Values
    ) -> Values | None:
        """Return `command` if the veto accepts it, else a safe one within `low` and `high`.

        Returns None if there is none or the veto raises, which must not keep the contingency from
        stopping the robot.
        """
        try:
            decision = self.command_filter.apply_veto(command, low, high, previous)
        except Exception:
            return None
        return decision.command if decision.safe else None

    def create_velocity_estimator(self) -> VelocityEstimator:
        """Return a new estimator for a stream of this robot's commands."""
        return VelocityEstimator(self.limiter, self.limits.period, self.arm.angle_periods)
